"""Declare a tool: decorators, signature, schema, validation."""

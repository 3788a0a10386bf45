"""The Responses wire over HTTP."""

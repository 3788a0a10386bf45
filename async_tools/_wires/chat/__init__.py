"""The Chat Completions wire, and the translation to and from it."""

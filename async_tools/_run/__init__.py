"""The loop: ask, answer, repeat."""

"""The Responses wire over shared WebSockets."""

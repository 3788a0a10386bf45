"""Get one response: the request, the stream, and one file a wire."""

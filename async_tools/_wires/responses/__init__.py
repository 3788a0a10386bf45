"""The Responses wire over HTTP, which a bare client stands for.

`wire.py` sends the request. `stream.py` reads the events, for the WebSocket wire too, and
`items.py` works out the response's items from events that may repeat, disagree or go missing.
"""

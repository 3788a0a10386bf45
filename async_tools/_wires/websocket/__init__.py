"""The Responses wire over WebSockets that many runs share.

The pool (`pool.py`) owns the sockets, which it opens with `dial.py`. A socket (`sockets.py`) has up
to 16 lanes, and hands each frame, as it arrives (`connection.py`), to the lane that the frame names
(`lanes.py`). A run (`wire.py`) holds one lane until it ends. The server remembers a lane's latest
response, so a round sends only its new items. A request that no socket can take goes over HTTP.

No frame says which request it answers, and most do not say which response they are part of. These
rules keep runs apart all the same:

1. A lane is used again only after a clean response: one that was created and that ended, without
   failing, under one id. After anything else its name is dropped, or its socket is.
2. On a lane that is used again, a response must begin with an id that is new to the lane, and end
   with the same id. That last event lists the response's items, and the reply must agree with it.
   So frames that are repeated, late or without an id cannot add to an answer or to its writes.
   If the server lists none, the lane stays with its run, and refuses a call that it has had before.
3. An error that may be another run's is not passed on. If the response has not begun, the request
   is sent again on a socket of its own, where an error can have only one cause.
4. A socket carries only requests with the key that opened it, and a refusal counts only against
   that key. A request that is large enough to have a socket closed gets one of its own.

Two things must be taken on trust, because no client could check them: the server answers a request
with one response, and what it streams inside that response, such as text or an error, is part of it
unless it names another response or item.

The SDK's sockets are asyncio's, so this package uses asyncio directly, without anyio's overhead.
"""

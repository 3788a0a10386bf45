"""The served turn: what one turn of a chat costs a service, from its request to its last token.

Each case is a service under uvicorn, in a process of its own, and that process's CPU time is the
measure. The scripted model and the clients share the harness's process, and so one clock, which is
how a token's lateness is known. The model checks every request, and the clients every token.
"""

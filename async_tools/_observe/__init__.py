"""Observers: all that is told of a run as it happens, and can neither change nor fail it.

The engine calls the methods of `Observer`, which never wait. `Outbox` turns them into events for
the application's listener, `Log` into log lines, and `async_tools.otel` into spans.
"""

"""A port for a server that is yet to start, or for a connection that is meant to be refused."""

import socket


def unused_port():
    """Nothing listens on it, and for a minute the system gives it to no other test's server.

    A connection that the server's side closes first leaves the port in TIME_WAIT. That keeps it
    from whoever asks for any port, but not from a server that asks for this one.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return listener.getsockname()[1]

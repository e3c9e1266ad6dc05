"""A TLS front for a plain server, and a proxy that takes CONNECT, both on loopback."""

import contextlib
import selectors
import socket
import socketserver
import ssl
import threading


def relay(first, second):
    """Copies data between two sockets, in both directions, until one closes."""
    with selectors.DefaultSelector() as selector:
        selector.register(first, selectors.EVENT_READ, second)
        selector.register(second, selectors.EVENT_READ, first)
        while True:
            for key, _ in selector.select():
                # More than a TLS record, so that none of one waits unseen by the selector.
                if not (data := key.fileobj.recv(1 << 16)):
                    return
                key.data.sendall(data)


@contextlib.contextmanager
def listening(handle, identity=None):
    """Yields a port on which `handle` gets each connection.

    With `identity`, which is a certificate and its key, the port speaks TLS.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if identity:
        context.load_cert_chain(*identity)

    def serve(client, *_):
        with (
            contextlib.suppress(OSError),
            context.wrap_socket(client, server_side=True) if identity else client as connection,
        ):
            handle(connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def tls_front(port, identity):
    """Returns a context that yields a TLS port in front of the plain `port`."""

    def handle(client):
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            relay(client, upstream)

    return listening(handle, identity)


def proxy(routes, identity=None):
    """Returns a context that yields the port of a CONNECT proxy.

    `routes` maps each HOST:PORT that may be asked for to a loopback port.
    """

    def handle(client):
        header = b""
        while not header.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
            header += byte
        verb, target = header.decode().split()[:2]
        if verb != "CONNECT" or target not in routes:
            return client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        with socket.create_connection(("127.0.0.1", routes[target])) as upstream:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            return relay(client, upstream)

    return listening(handle, identity)

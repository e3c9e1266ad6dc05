"""An HTTP server on loopback whose answers a test decides."""

import contextlib
import http.server
import ssl
import threading


@contextlib.contextmanager
def serving(answer, tls=None):
    """Runs a server, and yields its URL. `tls` is a certificate and its key, for HTTPS.

    `answer` takes a request and its body. It returns a status, pairs of headers and a body, or None
    to hang up.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle_request(self):
            reply = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if reply is None:
                return
            with contextlib.suppress(ConnectionError):
                self.send_response_only(reply[0])
                for name, value in reply[1]:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply[2])

        do_GET = do_PUT = do_POST = do_DELETE = handle_request

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def port_of(url):
    return int(url.rsplit(":", 1)[1])

"""A model whose answers are large and cost nothing, and HTTP clients that take their time."""

import contextlib
import http.client
import json
import socket

from support import tiny
from support.harness import connect

# The text of the model's one long token, and the fields that make it write only that token.
WORD = "x" * 50_000
ONLY_WORDS = {"logit_bias": {257: 100}, "temperature": 0}


def serve_wordy_model(launch, folder, **options):
    """Starts a server whose model has a token for each byte, and one for WORD."""
    tiny.build_byte_model(folder, [WORD])
    return launch.serve(folder, load_format="dummy", **options)


def response_on(connection):
    """Reads the status and the headers of the next response on a socket."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def events_of(body):
    """Returns the JSON of each server-sent event in `body`, and "[DONE]" as it is."""
    events = (event for event in body.decode().split("\n\n") if event not in ("", ": keep-alive"))
    data = [event.removeprefix("data: ") for event in events]
    return [text if text == "[DONE]" else json.loads(text) for text in data]


class Upload(contextlib.AbstractContextManager):
    """A request to /v1/completions of which only the headers have been sent."""

    def __init__(self, server, body):
        self._data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.connection = connect(server)
        head = "POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\n"
        self.connection.sendall(f"{head}Content-Length: {len(self._data)}\r\n\r\n".encode())

    def __exit__(self, *_):
        self.connection.close()

    def is_admitted(self):
        """Waits for the server's verdict on the headers, and leaves it to be read again."""
        return self.connection.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 100"

    def finish(self):
        """Sends the body, and returns the response."""
        self.connection.sendall(self._data)
        return response_on(self.connection)

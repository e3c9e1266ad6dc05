"""A scripted OpenAI server on loopback. Run as a program, it stands in for llama-server."""

import argparse
import contextlib
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def event(body):
    """Returns a server-sent event that holds `body` as JSON."""
    return f"data: {json.dumps(body)}\n\n"


def choice(**fields):
    return event({"choices": [fields]})


def usage(prompt, completion, cached=0):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    details = {"prompt_tokens_details": {"cached_tokens": cached}}
    return event({"choices": [], "usage": counts | details})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, [json.dumps({"data": [{"id": "first"}, {"id": "second"}]})])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        answer = self.server.script(body)
        self.answer(*(answer if isinstance(answer, tuple) else (200, answer)))

    def answer(self, code, pieces):
        with contextlib.suppress(ConnectionError):
            self.send_response(code)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece.encode())

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    """Records each POST in `requests`, and answers it by `script`.

    `script` takes the request's body. It returns the pieces of the answer, or an HTTP status and
    those pieces.
    """

    request_queue_size = 128

    def __init__(self, script, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.script = script
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"


@contextlib.contextmanager
def serving(script):
    """Yields a Mock that is running."""
    with Mock(script) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01]).start()
        try:
            yield mock
        finally:
            mock.shutdown()


def imitate_llama_server():
    """Serves as llama-server would, counting each letter as a token.

    It never evicts a prompt, so its hits do not depend on the order in which streams arrive.
    The first line of the --model file names a fault: "short" generates too few tokens, and
    "forgetful" caches none. The arguments are appended to that file.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    parser.add_argument("--port", type=int)
    args, _ = parser.parse_known_args()
    with open(args.model, "r+") as file:
        fault = file.readline().strip()
        file.seek(0, os.SEEK_END)
        print(*sys.argv[1:], file=file)
    seen = [[]]

    def script(body):
        if "filename" in body:  # A slot is saved or restored.
            return
        text = "".join(message["content"] for message in body.get("messages", []))
        prompt = body.get("prompt") or list(text.replace(" ", "").encode())
        cached = max(len(os.path.commonprefix([prompt, other])) for other in seen)
        seen.append(prompt)
        tokens = body.get("max_tokens") or body["max_completion_tokens"]
        yield choice(text="a" * tokens)
        time.sleep(0.01)  # So that its time for each token is not 0.
        yield choice(text="", finish_reason="length")
        yield usage(len(prompt), tokens - (fault == "short"), cached * (fault != "forgetful"))

    Mock(script, args.port).serve_forever()


if __name__ == "__main__":
    imitate_llama_server()

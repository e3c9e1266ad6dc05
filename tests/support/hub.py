"""A mock of the Hugging Face hub, on loopback."""

import hashlib
import http.server
import json
import os
import re
import threading

from support import tiny

NAME = "owner/model"
COMMIT = "c0" * 20


def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers as the real hub does, which redirects weights to a CDN.

    Here the CDN is a second server, at another loopback address. `localhost` would not do, since it
    may lead to ::1, where another program may have the same port.
    """

    def do_HEAD(self):
        hub = self.server.hub
        if listing := re.fullmatch(r"/api/models/.+/(revision|tree)/.+", self.path):
            return self.describe(hub, listing[1])
        revision, file = re.search(
            r"/(?:resolve|resolve-cache|cdn)/([^/]+)/(.+)", self.path
        ).groups()
        on_cdn = self.server is hub.cdn
        hub.requests.append((self.command, file, on_cdn, dict(self.headers)))
        if faults := hub.faults.get((self.command, file)):
            status, headers = faults.pop(0)
            return status and self.answer(status, headers, b"busy")
        if hub.outage:
            return self.answer(hub.outage, {"Retry-After": 0})
        if not on_cdn and hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if not on_cdn and revision not in ("main", "v1", COMMIT):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if not (hub.folder / file).exists():
            absent = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
            return self.answer(404, {} if hub.is_a_proxy else absent)
        data = (hub.folder / file).read_bytes()
        if on_cdn:
            return self.send_weights(hub, data)
        if not file.endswith(".safetensors") and not self.path.startswith("/api/"):
            moved = f"/api/resolve-cache/{COMMIT}/{file}"
            return self.answer(307, {"X-Repo-Commit": COMMIT, "Location": moved})
        if not file.endswith(".safetensors"):
            return self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": f'"{git_id(data)}"'}, data)
        linked = {
            "X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"',
            "X-Linked-Size": len(data),
        }
        location = f"{hub.cdn_url}/cdn/{COMMIT}/{file}"
        return self.answer(302, linked | {"X-Repo-Commit": COMMIT, "Location": location})

    do_GET = do_HEAD

    def describe(self, hub, subject):
        """Answers the two questions that the hub's own client asks before it downloads a model."""
        files = [
            {"type": "file", "path": str(path.relative_to(hub.folder))}
            | {"size": path.stat().st_size, "oid": git_id(path.read_bytes())}
            for path in hub.folder.rglob("*")
            if path.is_file()
        ]
        answer = files if subject == "tree" else {"id": NAME, "sha": COMMIT}
        self.answer(200, {}, json.dumps(answer).encode())

    def send_weights(self, hub, data):
        """Sends a file of weights from the CDN, with whatever faults `hub` is set to have."""
        if hub.gate:
            hub.gate.wait()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honours_ranges else 0
        data = data[:-1] + bytes([data[-1] ^ 1]) if hub.corrupts else data
        headers = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        cut = None if hub.breaks_at is None else max(hub.breaks_at - start, 0)
        self.answer(206 if start else 200, headers, data[start:], cut)

    def answer(self, status, headers, body=b"", cut=None):
        """Sends an answer. With `cut`, only that many bytes of the body follow its headers."""
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


class Hub:
    """Serves the files in `folder` under any model's name. Tests set its attributes for faults.

    `env` points a server at it, and `requests` has (method, file, whether to the CDN, headers) for
    each request for a file. `faults` maps (method, file) to a list of (status, headers), which
    answer the next such requests. A status of None drops the connection.
    """

    token = None  # If this is set, requests to the hub must bear it.
    honours_ranges = True
    corrupts = False  # Whether a bit of the weights is flipped.
    is_a_proxy = False  # Whether a 404 lacks the hub's own headers.
    breaks_at = None  # The offset at which downloads of weights break off.
    gate = None  # If this is an event, downloads of weights wait for it.
    outage = None  # If this is an HTTP status, it answers every request for a file.

    def __init__(self, root, cdn_host="127.0.0.2"):
        self.folder = tiny.build("llama", root / "published")
        self.home = root / "home"
        self.requests = []
        self.faults = {}
        self.front, self.cdn = (
            http.server.ThreadingHTTPServer((host, 0), Handler) for host in ("127.0.0.1", cdn_host)
        )
        for server in (self.front, self.cdn):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.url = f"http://127.0.0.1:{self.front.server_port}"
        self.cdn_url = f"http://{cdn_host}:{self.cdn.server_port}"
        unset = {
            name: "" for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))
        }
        self.env = unset | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(self.home),
            "no_proxy": f"127.0.0.1,{cdn_host},localhost",
        }

    def close(self):
        for server in (self.front, self.cdn):
            server.shutdown()
            server.server_close()

    def downloads(self):
        """Returns the headers of each request to the CDN."""
        return [headers for _, _, on_cdn, headers in self.requests if on_cdn]

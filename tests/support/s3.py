"""A real MinIO on loopback, and answers for a scripted server in front of it."""

import contextlib
import http.client
import os
import subprocess

from lib.server import NO_INSTANCE_METADATA, free_port
from support.harness import PATIENCE, wait_for

BUCKET = "blocks"
KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "a/secret+key"}


def send(port, method, path, body=None, headers=None):
    """Sends an HTTP request to a loopback port. Returns the answer's status, headers and body."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()


@contextlib.contextmanager
def minio(folder, domains=()):
    """Runs MinIO with the bucket BUCKET, and yields its port.

    A host name BUCKET.DOMAIN, for any of `domains`, is then a virtual-hosted address of the bucket.
    """
    port = free_port()
    settings = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_DOMAIN": ",".join(domains),
    }
    (folder / "data" / BUCKET).mkdir(parents=True)
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]

    def ready():
        assert process.poll() is None, "MinIO did not start"
        with contextlib.suppress(ConnectionError):
            return send(port, "GET", "/minio/health/cluster")[0] == 200

    with subprocess.Popen(command, env=settings) as process:
        try:
            wait_for(ready)
            yield port
        finally:
            process.kill()


def use_endpoint(monkeypatch, port, home):
    """Points the AWS settings at a loopback port, and keeps the user's own out of force."""
    for name in list(os.environ):
        if name.startswith("AWS_") and name not in NO_INSTANCE_METADATA:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")


def forward(port, request, body):
    """Passes a request on to a loopback port, and returns the answer."""
    status, headers, data = send(port, request.command, request.path, body, dict(request.headers))
    return status, [h for h in headers if h[0].lower() != "transfer-encoding"], data


def error(status, code):
    """Returns an answer that is an S3 error."""
    body = f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode()
    return status, [("Content-Length", len(body))], body

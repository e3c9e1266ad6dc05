"""An OTLP receiver on loopback, made from OpenTelemetry's own generated gRPC service and messages.

with Receiver() as receiver, Launcher() as launch:
    server = launch.serve(model, **receiver.options())
    caller = Caller()
    server.http("/v1/completions", body, caller.headers)
    request, phases = receiver.trace(caller)
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import importlib
import secrets
import sys
import threading

import grpc

from support.harness import toolchain_prefix, wait_for
from support.scripted_http import port_of, serving


@functools.cache
def otlp():
    """Returns the modules of OTLP's messages and service, after installing them if need be."""
    folder = str(toolchain_prefix("traces") / "lib/python3.12/site-packages")
    name = "opentelemetry.proto.collector.trace.v1.trace_service_pb2"
    sys.path.append(folder)
    try:
        return importlib.import_module(name), importlib.import_module(name + "_grpc")
    finally:
        sys.path.remove(folder)


def as_dict(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Caller:
    """A place in a new trace. `headers` and `metadata` pass it on over HTTP and over gRPC."""

    def __init__(self, sampled=True):
        self.trace_id, self.span_id = secrets.token_hex(16), secrets.token_hex(8)
        self.headers = {"traceparent": f"00-{self.trace_id}-{self.span_id}-0{sampled:d}"}

    @property
    def metadata(self):
        return list(self.headers.items())


@dataclasses.dataclass
class Span:
    """A span, with its ids in hex. `message` is OTLP's own, and `resource` describes its sender."""

    message: object
    resource: dict

    def __post_init__(self):
        span = self.message
        self.name, self.attributes = span.name, as_dict(span.attributes)
        self.trace_id, self.span_id = span.trace_id.hex(), span.span_id.hex()
        self.parent_id = span.parent_span_id.hex()
        self.begin, self.end = span.start_time_unix_nano, span.end_time_unix_nano
        self.failed = span.status.code == span.status.STATUS_CODE_ERROR
        self.group = self.attributes.get("shardwell.group")


class Receiver(contextlib.ExitStack):
    """Keeps the `spans` that it gets, and the `headers` of the last export.

    `tls` is the paths of a certificate and its key. While `answers` is cleared, exports hang.
    """

    def __init__(self, protocol="grpc", tls=None):
        super().__init__()
        self.protocol, self.spans, self.headers = protocol, [], {}
        self.answers = threading.Event()
        self.answers.set()
        port = self._serve_grpc(tls) if protocol == "grpc" else self._serve_http(tls)
        self.callback(self.answers.set)
        scheme = "https" if tls else {"grpc": "grpc", "http/protobuf": "http"}[protocol]
        self.address = f"127.0.0.1:{port}"
        self.endpoint = f"{scheme}://{self.address}"

    def options(self, **env):
        """Returns the options with which a Launcher's server sends its spans here without delay."""
        defaults = {"OTEL_BSP_SCHEDULE_DELAY": "20", "no_proxy": "127.0.0.1"}
        if self.protocol != "grpc":
            defaults["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = self.protocol
        return {"otlp_traces_endpoint": self.endpoint, "env": defaults | env}

    def request_span(self, request_id):
        """Waits for the server span of the request that has this id."""

        def found():
            return [s for s in self.spans if s.attributes.get("gen_ai.request.id") == request_id]

        (span,) = wait_for(found)
        return span

    def trace(self, caller):
        """Waits for the server span under `caller`. Returns it, and its children in order of time.

        A server span is sent after its children.
        """
        (span,) = wait_for(lambda: self.children(caller))
        return span, self.children(span)

    def children(self, parent):
        ids = parent.trace_id, parent.span_id
        found = [span for span in self.spans if (span.trace_id, span.parent_id) == ids]
        return sorted(found, key=lambda span: span.begin)

    def _take(self, request, headers):
        self.headers = {name.lower(): value for name, value in headers}
        self.answers.wait()
        self.spans += [
            Span(span, as_dict(sender.resource.attributes))
            for sender in request.resource_spans
            for scope in sender.scope_spans
            for span in scope.spans
        ]
        return otlp()[0].ExportTraceServiceResponse()

    def _serve_grpc(self, tls):
        take, service = self._take, otlp()[1]

        class Servicer(service.TraceServiceServicer):
            def Export(self, request, context):
                return take(request, context.invocation_metadata())

        server = grpc.server(concurrent.futures.ThreadPoolExecutor(2))
        service.add_TraceServiceServicer_to_server(Servicer(), server)
        if tls:
            pair = tls[1].read_bytes(), tls[0].read_bytes()
            port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self.callback(lambda: server.stop(None).wait())
        return port

    def _serve_http(self, tls):
        def answer(request, body):
            if request.path != "/v1/traces":
                return 404, [], b""
            self._take(
                otlp()[0].ExportTraceServiceRequest.FromString(body), request.headers.items()
            )
            return 200, [("Content-Length", 0)], b""

        return port_of(self.enter_context(serving(answer, tls)))

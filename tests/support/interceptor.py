"""Stands between a worker and its cluster, so that a test can spoil its blocks in transit."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import rank_pb2_grpc

from support.harness import PATIENCE

OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class Interceptor(contextlib.ExitStack):
    """A worker that attaches to `cluster_address` joins `server`, but is fetched from through here.

    `on_fetch` is called with each request and its shard, which it may change.
    """

    def __init__(self, server, on_fetch=lambda request, shard: None):
        super().__init__()
        self._on_fetch = on_fetch
        self._coordinator = rank_pb2_grpc.ClusterStub(self._channel(server.cluster_address))
        # The worker's own Blocks service, once it has announced a host tier.
        self.blocks = None
        listener = grpc.server(self.enter_context(ThreadPoolExecutor(16)), options=OPTIONS)
        rank_pb2_grpc.add_ClusterServicer_to_server(self, listener)
        rank_pb2_grpc.add_BlocksServicer_to_server(self, listener)
        self.cluster_address = f"127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
        listener.start()
        self.callback(listener.stop, None)

    def _channel(self, address):
        return self.enter_context(grpc.insecure_channel(address, OPTIONS))

    def _redirected(self, messages):
        # The worker's stream ends with an error when the worker is killed.
        with contextlib.suppress(grpc.RpcError):
            for message in messages:
                if message.host_tier.HasField("source"):
                    source = message.host_tier.source
                    self.blocks = rank_pb2_grpc.BlocksStub(self._channel(source.address))
                    source.address = self.cluster_address
                yield message

    def Attach(self, messages, _):  # noqa: N802 (gRPC's name)
        with contextlib.suppress(grpc.RpcError):
            yield from self._coordinator.Attach(self._redirected(messages))

    def Fetch(self, request, context):  # noqa: N802 (gRPC's name)
        try:
            shard = self.blocks.Fetch(request, timeout=PATIENCE)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        self._on_fetch(request, shard)
        return shard

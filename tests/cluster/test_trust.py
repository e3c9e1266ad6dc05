"""Who may join a cluster, and talk to its ranks."""

import subprocess
from pathlib import Path

import grpc
import pytest
import rank_pb2
import rank_pb2_grpc

from support import tiny
from support.harness import FREE_PORTS, PATIENCE, flags, outcome, run

TOKEN = "a token of thirty-two characters"
FIELDS = {"max_tokens": 8, "ignore_eos": True}


def make_certificate(folder, name, authority=None):
    """Makes a certificate that names no host, and returns the --cluster-tls-* flags for it.

    `authority` is such a result, and signs it. Without one it is self-signed.
    """
    key, cert = folder / f"{name}.key", folder / f"{name}.pem"
    words = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    words += ["-noenc", "-subj", f"/CN={name}", "-keyout", key, "-out", cert]
    if authority:
        words += ["-CA", authority["cluster_tls_cert"], "-CAkey", authority["cluster_tls_key"]]
    subprocess.run(words, check=True, capture_output=True)
    ca = authority["cluster_tls_cert"] if authority else cert
    return {"cluster_tls_cert": cert, "cluster_tls_key": key, "cluster_tls_ca": ca}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    ours, theirs = (make_certificate(folder, name) for name in ("ours", "theirs"))
    return {
        "member": make_certificate(folder, "member", ours),
        "stranger": make_certificate(folder, "stranger", theirs),
    }


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    return {"cluster_token_file": tmp_path / "token"}


def network_group(launch, llama, **trust):
    """Starts a coordinator, and two workers that talk to each other over the network."""
    server = launch.coordinator(llama, tensor_parallel_size=2, **trust)
    workers = [launch.worker(server, no_shared_memory=True, **trust) for _ in range(2)]
    server.wait_until_ready()
    return server, workers


def addresses_of(worker):
    """Returns the addresses on which a worker listens, from its sockets in /proc."""
    pid = worker.process.pid
    sockets = {path.readlink().name for path in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        if (path := Path(f"/proc/{pid}/net/{table}")).exists()
        for line in path.read_text().splitlines()[1:]
    ]
    # Field 1 is the local address, field 3 the state, where 0A is LISTEN, and field 9 the inode.
    ports = [
        row[1].split(":")[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets
    ]
    return [f"127.0.0.1:{int(port, 16)}" for port in ports]


def call_rank(worker, start_call, credentials):
    """Makes a call on both of a rank's ports, and returns it as the port that has it answered."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", "member")]
    calls = {}
    for address in addresses_of(worker):
        with (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        ) as channel:
            call = start_call(channel)
            calls[call.code()] = call
    (call,) = (call for code, call in calls.items() if code != grpc.StatusCode.UNIMPLEMENTED)
    return call


def push(worker, chunks, credentials=None):
    """Sends chunks of a collective to a rank, and returns the status code of its answer."""

    def start_call(channel):
        return rank_pb2_grpc.PeerStub(channel).Push.future(iter(chunks), timeout=PATIENCE)

    return call_rank(worker, start_call, credentials).code()


def fetch_error(worker, credentials=None):
    """Asks a rank for a block, without the coordinator's secret, and returns why that failed."""

    def start_call(channel):
        stub = rank_pb2_grpc.BlocksStub(channel)
        return stub.Fetch.future(rank_pb2.FetchShard(), timeout=PATIENCE)

    return call_rank(worker, start_call, credentials).details()


def test_a_token_guards_the_cluster_port_and_the_ranks(launch, llama, token):
    server, workers = network_group(launch, llama, **token)
    for env in ({}, {"SHARDWELL_CLUSTER_TOKEN": TOKEN.upper()}):
        stranger = launch.worker(server, env=env)
        assert stranger.process.wait(PATIENCE) == 1
        assert "the join token is missing or wrong" in stranger.log
    assert push(workers[0], []) == grpc.StatusCode.UNAUTHENTICATED
    assert "the join token is missing or wrong" in fetch_error(workers[0])
    launch.worker(server, env={"SHARDWELL_CLUSTER_TOKEN": TOKEN})
    server.wait_until_ready(spares=1)
    assert len(server.generate([1], **FIELDS).choices[0].token_ids) == 8
    assert TOKEN not in server.log


def credentials(trusts, shows=None):
    """Returns gRPC credentials that trust one certificate's CA, and present the other."""
    pair = [shows[f"cluster_tls_{part}"].read_bytes() for part in ("key", "cert")] if shows else []
    return grpc.ssl_channel_credentials(trusts["cluster_tls_ca"].read_bytes(), *pair)


def test_mutual_tls_guards_the_cluster_port_and_the_ranks(launch, llama, tls):
    member, stranger = tls["member"], tls["stranger"]
    server, workers = network_group(launch, llama, **member)
    unknown_to_us = stranger | {"cluster_tls_ca": member["cluster_tls_ca"]}
    does_not_know_us = member | {"cluster_tls_ca": stranger["cluster_tls_ca"]}
    for trust in ({}, unknown_to_us, does_not_know_us):
        worker = launch.worker(server, **trust)
        worker.wait_for_log("waiting for the coordinator")
        assert not server.status().spares
        assert worker.stop() == 0
    assert push(workers[0], [], credentials(member, shows=member)) == grpc.StatusCode.OK
    assert "is no rank of" in fetch_error(workers[0], credentials(member, shows=member))
    for wrong in (None, credentials(member), credentials(member, shows=stranger)):
        assert push(workers[0], [], wrong) == grpc.StatusCode.UNAVAILABLE
    expected = launch.serve(llama, tensor_parallel_size=2, **member).generate([1], **FIELDS)
    assert outcome(server.generate([1], **FIELDS)) == outcome(expected)


def test_listening_beyond_loopback_needs_trust_or_a_flag(launch, llama, token, tls):
    """The address is for documentation, and no host has it: so nothing ever listens."""
    beyond = "192.0.2.1"

    def says(**options):
        result = run(
            "coordinator", llama, *FREE_PORTS, *flags(host=beyond, cache_store="none", **options)
        )
        assert result.returncode == 1
        return result.stderr.splitlines()[-1]

    assert "or else --allow-insecure-cluster" in says()
    for options in (token, tls["member"], {"allow_insecure_cluster": True}):
        assert "cannot listen" in says(**options)
    for flag, message in [
        ({}, "--allow-insecure"),
        ({"allow_insecure_cluster": True}, "cannot listen"),
    ]:
        server = launch.coordinator(llama, tensor_parallel_size=2, **flag)
        worker = launch.worker(server, advertise_address=beyond)
        assert worker.process.wait(PATIENCE) == 1
        assert message in worker.log


def test_bad_credentials_are_named(tls, token, tmp_path):
    member = tls["member"]
    (tmp_path / "short").write_text("secret")
    for options, message in [
        ({"cluster_token_file": tmp_path / "short"}, "at least 16 characters"),
        ({"cluster_token_file": tmp_path / "absent"}, "--cluster-token-file: "),
        ({"cluster_tls_cert": member["cluster_tls_cert"]}, "needs all of"),
        (member | {"cluster_tls_key": tls["stranger"]["cluster_tls_key"]}, "is not the key of"),
        (member | {"cluster_tls_ca": token["cluster_token_file"]}, "--cluster-tls-ca: "),
    ]:
        result = run("coordinator", "x", *flags(**options))
        assert result.returncode == 1
        assert message in result.stderr


def test_malformed_messages_on_either_port_change_no_token(launch, llama):
    server, workers = network_group(launch, llama)
    expected = outcome(server.generate(tiny.prompt(40), **FIELDS))
    chunks = [rank_pb2.PeerChunk(group_id="x", rank=-5, data=b"y" * 7)] * 4
    assert push(workers[0], chunks) == grpc.StatusCode.INVALID_ARGUMENT
    large = [rank_pb2.PeerChunk(data=bytes(1 << 20))]
    assert push(workers[1], large) != grpc.StatusCode.OK

    with grpc.insecure_channel(server.cluster_address, [("grpc.enable_http_proxy", 0)]) as channel:
        attach = channel.stream_stream("/shardwell.rank.Cluster/Attach")
        hello = rank_pb2.WorkerMessage(
            registration={"protocol": rank_pb2.PROTOCOL_VERSION, "host": "a\nb"}
        )
        result = rank_pb2.WorkerMessage(result={"epoch": 1, "step": 1, "rows": [{"tokens": [-1]}]})
        for messages in ([], [result], [hello, result, hello]):
            data = [message.SerializeToString() for message in messages]
            with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT|CANCELLED"):
                list(attach(iter([*data, b"\xff" * 99]), timeout=PATIENCE))
    server.wait_for_log(r"on a\\nb\): it is gone")
    assert outcome(server.generate(tiny.prompt(40), **FIELDS)) == expected
    assert server.status().groups[0].epoch == 1

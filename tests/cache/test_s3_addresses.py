"""Virtual-hosted and path-style addresses, and buckets in other regions.

A real MinIO checks every signature. AWS's host names are known only to a proxy on loopback, and a
command that uses them runs in a network that has nothing else.
"""

import json
import re
import subprocess
import urllib.parse

import pytest

from support import s3, tunnels
from support.certificates import certificate
from support.harness import BINARY, PATIENCE, outcome, run
from support.private_network import private_network
from support.scripted_http import serving
from support.stores import PROMPT, cache_command, generate_once

STORE = f"s3://{s3.BUCKET}/addresses"
FIRST, HOME = "s3.us-east-1.amazonaws.com", "s3.eu-west-1.amazonaws.com"
HOSTS = [FIRST, HOME, f"{s3.BUCKET}.{FIRST}", f"{s3.BUCKET}.{HOME}"]


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    """Replaces the shared fixture with a MinIO that also answers under AWS's host names."""
    with s3.minio(tmp_path_factory.mktemp("minio"), ["localhost", FIRST, HOME]) as port:
        yield port


@pytest.fixture(autouse=True)
def endpoint(monkeypatch, port, tmp_path):
    s3.use_endpoint(monkeypatch, port, home=tmp_path)


class Front:
    """A server in front of MinIO. `seen` has each request's host, path and signed region.

    If `redirect` is set, it is the answer to any request that is not signed for eu-west-1.
    """

    def __init__(self, stack, minio_port):
        self.seen, self.redirect, self._minio_port = [], None, minio_port
        self.url = stack.enter_context(serving(self._answer))
        self.port = urllib.parse.urlsplit(self.url).port

    def _answer(self, request, body):
        region = re.search(r"/([\w.-]+)/s3/aws4_request", request.headers["Authorization"])[1]
        host, path = request.headers["Host"].split(":")[0], request.path.split("?")[0]
        self.seen.append((host, path.rstrip("/"), region))
        if self.redirect and region != "eu-west-1":
            return self.redirect
        return s3.forward(self._minio_port, request, body)


@pytest.fixture
def front(launch, port):
    return Front(launch, port)


@pytest.fixture
def list_on_aws(launch, front, monkeypatch, tmp_path):
    """A function that lists a store with no endpoint set. AWS's hosts all lead to `front`."""
    identity = certificate(tmp_path, "aws", HOSTS)
    secure = launch.enter_context(tunnels.tls_front(front.port, identity))
    proxy = launch.enter_context(tunnels.proxy({f"{host}:443": secure for host in HOSTS}))
    enter = launch.enter_context(private_network(proxy))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    settings = {"https_proxy": f"http://127.0.0.1:{proxy}", "AWS_CA_BUNDLE": str(identity[0])}
    for name, value in (s3.KEYS | settings).items():
        monkeypatch.setenv(name, value)

    def list_store(store=STORE):
        command = [*enter, BINARY, "cache", "ls", store, "--json"]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE, check=False
        )

    return list_store


def moved_to(region):
    """Returns AWS's answer to a request at the wrong region's host."""
    status, headers, body = s3.error(301, "PermanentRedirect")
    return status, [*headers, ("x-amz-bucket-region", region)], body


def test_aws_gets_virtual_hosted_addresses_where_it_can(list_on_aws, front, monkeypatch):
    assert list_on_aws().returncode == 0
    # AWS's certificate covers only one label before its own name.
    assert "NoSuchBucket" in list_on_aws("s3://dotted.name").stderr
    monkeypatch.setenv("AWS_S3_ADDRESSING_STYLE", "path")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    assert list_on_aws().returncode == 0
    assert front.seen == [
        (f"{s3.BUCKET}.{FIRST}", "", "us-east-1"),
        (FIRST, "/dotted.name", "us-east-1"),
        (HOME, f"/{s3.BUCKET}", "eu-west-1"),
    ]


def test_a_redirect_leads_to_the_host_of_the_buckets_region(list_on_aws, front):
    front.redirect = moved_to("eu-west-1")
    assert json.loads(list_on_aws().stdout)["other_files"] == 0
    assert front.seen == [
        (f"{s3.BUCKET}.{FIRST}", "", "us-east-1"),
        (f"{s3.BUCKET}.{HOME}", "", "eu-west-1"),
    ]


@pytest.mark.parametrize("style", [None, "variable", "profile"])
def test_a_custom_endpoint_is_virtual_hosted_only_if_asked(front, tmp_path, style):
    # libcurl takes every name under localhost for loopback, without asking DNS.
    env = s3.KEYS | {"AWS_ENDPOINT_URL": f"http://localhost:{front.port}/"}
    if style == "variable":
        env["AWS_S3_ADDRESSING_STYLE"] = "virtual"
    if style == "profile":
        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws/config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    cache_command("ls", STORE, env=env)
    address = (f"{s3.BUCKET}.localhost", "") if style else ("localhost", f"/{s3.BUCKET}")
    assert front.seen == [(*address, "us-east-1")]


def test_servers_save_and_hit_in_a_bucket_of_another_region(launch, llama, front):
    """The bucket is virtual-hosted, and names its region as it refuses a signature."""
    refusal = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"
    front.redirect = (400, [], refusal.encode())
    env = s3.KEYS | {"AWS_ENDPOINT_URL": f"http://localhost:{front.port}"}
    env |= {"AWS_S3_ADDRESSING_STYLE": "virtual", "AWS_MAX_ATTEMPTS": "1"}
    cold, warm = (
        generate_once(launch, llama, STORE, PROMPT, env=env, tensor_parallel_size=1) for _ in "12"
    )
    assert (warm.usage.cached_tokens, outcome(warm)) == (1024, outcome(cold))
    assert {host for host, *_ in front.seen} == {f"{s3.BUCKET}.localhost"}
    # One command lists and reads every shard, and is redirected only once.
    front.seen.clear()
    assert cache_command("verify", STORE, env=env)["good"] == 8
    assert [region for *_, region in front.seen] == ["us-east-1"] + 9 * ["eu-west-1"]


@pytest.mark.parametrize("region", ["dc_1", "eu.west"])
def test_another_providers_region_need_not_suit_a_hosts_name(front, region):
    settings = {"AWS_ENDPOINT_URL": front.url, "AWS_REGION": region}
    result = run("cache", "ls", STORE, env=s3.KEYS | settings)
    assert result.returncode == 0, result.stderr
    assert {signed for *_, signed in front.seen} == {region}


@pytest.mark.parametrize(
    ("region", "requests"), [("us-west-2", 2), ("us-east-1", 1), ("", 1), ("example.com/", 1)]
)
def test_a_redirect_that_leads_nowhere_is_named(front, region, requests):
    front.redirect = moved_to(region)
    result = run("cache", "ls", STORE, env=s3.KEYS | {"AWS_ENDPOINT_URL": front.url})
    assert result.returncode == 1
    assert "HTTP 301 PermanentRedirect no (see AWS_REGION)" in result.stderr
    assert len(front.seen) == requests

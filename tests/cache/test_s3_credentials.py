"""Where the keys for S3 come from. A real MinIO checks them, and mocks on loopback issue them."""

import datetime
import json
import subprocess
import time
import urllib.parse

import pytest

from support import s3
from support.harness import BINARY, FREE_PORTS, PATIENCE, Process, refusal, run, wait_for
from support.private_network import private_network
from support.scripted_http import serving
from support.stores import PROMPT, cache_command, store_counters

STORE = f"s3://{s3.BUCKET}/credentials"
SHORT = PROMPT[:261]
ROLES = "/latest/meta-data/iam/security-credentials"


@pytest.fixture(autouse=True)
def endpoint(monkeypatch, port, tmp_path):
    s3.use_endpoint(monkeypatch, port, home=tmp_path)
    (tmp_path / ".aws").mkdir()


def issued_keys(seconds):
    """Returns MinIO's keys as a role's, which expire after at least this long."""
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds + 1)
    keys = dict(zip(("AccessKeyId", "SecretAccessKey"), s3.KEYS.values(), strict=True))
    return keys | {"Expiration": expiry.strftime("%Y-%m-%dT%H:%M:%SZ")}


def failure(result):
    """Returns the errors of a command that must have failed, and have shown no secret."""
    assert result.returncode == 1, result.stderr
    assert "secret" not in result.stderr
    return result.stderr


@pytest.mark.parametrize("file", ["credentials", "config"])
def test_keys_and_the_endpoint_come_from_either_file_of_a_profile(
    tmp_path, monkeypatch, port, file
):
    keys = "".join(f"{name.lower()} = {value}\r\n" for name, value in s3.KEYS.items())
    endpoint = f"endpoint_url = http://127.0.0.1:{port}\n"
    in_credentials, in_config = (keys, endpoint) if file == "credentials" else (endpoint, keys)
    others = "[default]\naws_access_key_id=x\naws_secret_access_key=y\n"
    (tmp_path / ".aws/credentials").write_text(f"{others}[work]\n{in_credentials}")
    (tmp_path / ".aws/config").write_text(f"# mine\n[profile work]\n{in_config}")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # Should the endpoint go unread, the request still goes nowhere else.
    env = {"AWS_PROFILE": "work", "https_proxy": f"http://127.0.0.1:{port}"}
    assert cache_command("ls", STORE, env=env)["other_files"] == 0


def test_a_profile_is_read_as_users_save_it(launch, tmp_path, monkeypatch):
    signed = []

    def deny(request, _):
        signed.append(request.headers["Authorization"])
        return 403, [], b""

    lines = ["\ufeff[default]", "endpoint_url = http://[::1]:1"]
    lines += ["aws_access_key_id = a#b;c", "aws_secret_access_key = d"]
    (tmp_path / ".aws/config").write_text("\r\n".join(lines))
    url = launch.enter_context(serving(deny))
    failure(run("cache", "ls", STORE, env={"AWS_ENDPOINT_URL": url}))
    assert "Credential=a#b;c/" in signed[0]
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # Should the endpoint go unread, the request still goes nowhere else.
    assert "at http://[::1]:1" in failure(run("cache", "ls", STORE, env={"https_proxy": url}))


def test_keys_come_from_a_profiles_process(tmp_path):
    (tmp_path / "keys").write_text(json.dumps(issued_keys(3600) | {"Version": 1}))
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys\n")
    assert cache_command("ls", STORE)["other_files"] == 0
    (tmp_path / "keys").write_text("not JSON, but a secret")
    assert "credential_process: the answer has no keys" in failure(run("cache", "ls", STORE))


def pod_role(source, url, token_file):
    """Returns the environment of a pod whose role's keys are issued at `url`."""
    if source == "container":
        names = ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]
        return dict(zip(names, [url + "/secret-path", token_file], strict=True))
    role = {"AWS_ROLE_ARN": "arn", "AWS_WEB_IDENTITY_TOKEN_FILE": token_file}
    return role | {"AWS_ENDPOINT_URL_STS": url}


@pytest.mark.parametrize("source", ["web identity", "container"])
def test_a_pods_role_gives_keys_that_are_renewed(launch, llama, tmp_path, source):
    tokens = []

    def issue(request, body):
        form = urllib.parse.parse_qs(body.decode())
        tokens.append(form["WebIdentityToken"][0] if body else request.headers["Authorization"])
        keys = issued_keys(1) | ({"SecretAccessKey": "wrong"} if tokens[-1] == "second" else {})
        if not body:
            return 200, [], json.dumps(keys).encode()
        xml = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        for name in (
            "Credentials",
            *(f"AssumeRoleWithWebIdentityRes{x}" for x in ("ult", "ponse")),
        ):
            xml = f"<{name}>{xml}</{name}>"
        return 200, [], xml.encode()

    token = tmp_path / "token"
    token.write_text("first+token\n")
    env = pod_role(source, launch.enter_context(serving(issue)), token)
    server = launch.serve(llama, cache_store=f"{STORE}/{tmp_path.name}", env=env)
    server.generate(SHORT, max_tokens=1)
    wait_for(lambda: store_counters(server).saved == 2)
    token.write_text("second")

    def saves_are_refused():
        """The second token gets a wrong key, which shows when the renewed keys are in use."""
        server.generate(SHORT, max_tokens=1, cache_salt=str(time.time()))
        return "SignatureDoesNotMatch" in server.log

    wait_for(saves_are_refused)
    assert (tokens[0], tokens[-1]) == ("first+token", "second")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("web identity", "from STS: HTTP 403 AccessDenied no"),
        ("container", "from the container's endpoint: 127.0.0.1: HTTP 403"),
    ],
)
def test_a_refused_role_is_named(launch, tmp_path, source, message):
    url = launch.enter_context(serving(lambda *_: s3.error(403, "AccessDenied")))
    env = pod_role(source, url, tmp_path / "token")
    assert f"{tmp_path}/token: No such file" in failure(run("cache", "ls", STORE, env=env))
    (tmp_path / "token").write_text("a secret")
    assert message in failure(run("cache", "ls", STORE, env=env))


def test_wrong_settings_are_named_and_no_secret_is_shown(llama, tmp_path):
    assert "there are no AWS credentials" in refusal(llama, cache_store=STORE)
    (tmp_path / ".aws/config").write_text("[profile chained]\nrole_arn = a\nsource_profile = b\n")
    for where, change, message in [
        (STORE, {"AWS_SECRET_ACCESS_KEY": "wrong secret"}, "SignatureDoesNotMatch"),
        (STORE, {"AWS_SECRET_ACCESS_KEY": ""}, "but AWS_SECRET_ACCESS_KEY is not"),
        (STORE, {"AWS_SESSION_TOKEN": "stale secret"}, "InvalidToken"),
        ("s3://absent", {}, "NoSuchBucket"),
        (STORE, {"AWS_MAX_ATTEMPTS": "0"}, "AWS_MAX_ATTEMPTS 0 must be"),
        (STORE, {"AWS_ENDPOINT_URL": "127.0.0.1"}, "must start with"),
        (STORE, {"AWS_REGION": "eu west"}, "AWS_REGION eu west may have only"),
        (STORE, {"AWS_S3_ADDRESSING_STYLE": "dns"}, "must be auto, virtual or path"),
        (STORE, {"AWS_ACCESS_KEY_ID": "", "AWS_PROFILE": "chained"}, "chained has role_arn"),
    ]:
        assert message in failure(run("cache", "ls", where, env=s3.KEYS | change))


class Instance:
    """A mock of an EC2 instance's metadata service, which answers only IMDSv2.

    Commands run in a network that has only the mock and MinIO. `role` is None if there is no role.
    """

    def __init__(self, stack, minio_port):
        self.paths, self.role = [], issued_keys(3600) | {"Code": "Success", "Token": ""}
        url = stack.enter_context(serving(self._answer))
        ports = (minio_port, urllib.parse.urlsplit(url).port)
        self._enter = stack.enter_context(private_network(*ports))
        self._mock = f"AWS_EC2_METADATA_SERVICE_ENDPOINT={url}"

    def _answer(self, request, _):
        self.paths.append(request.path)
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            return 200, [], b"session"
        if request.headers["x-aws-ec2-metadata-token"] != "session":
            return 401, [], b""
        answers = {ROLES: "worker", f"{ROLES}/worker": json.dumps(self.role)} if self.role else {}
        return (
            (200, [], answers[request.path].encode()) if request.path in answers else (404, [], b"")
        )

    def command(self, *words, disabled=False, env=None):
        """Returns a command line. This is the only place where a test turns the service on."""
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        settings += [self._mock, f"AWS_EC2_METADATA_DISABLED={str(disabled).lower()}"]
        return [*self._enter, "/usr/bin/env", *settings, BINARY, *map(str, words)]

    def run(self, *words, **options):
        command = self.command(*words, **options)
        return subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE, check=False
        )


@pytest.fixture
def instance(launch, port):
    return Instance(launch, port)


def test_an_instances_role_gives_the_keys(instance):
    result = instance.run("cache", "ls", STORE)
    assert result.returncode == 0, result.stderr
    assert instance.paths[:3] == ["/latest/api/token", ROLES, f"{ROLES}/worker"]
    # MinIO knows no such session, so its refusal shows that the session's token is sent.
    instance.role["Token"] = "a secret"
    assert "InvalidToken" in failure(instance.run("cache", "ls", STORE))
    instance.role = ["not the keys"]
    assert "the answer has no keys" in failure(instance.run("cache", "ls", STORE))
    instance.role = None
    said = failure(instance.run("cache", "ls", STORE))
    assert "there are no AWS credentials" in said
    assert "the instance metadata service: 127.0.0.1: HTTP 404" in said


def test_a_server_renews_its_instances_keys(instance, llama):
    instance.role |= issued_keys(2)
    # A server looks for expired blocks ten times in their lifetime.
    store = ["--cache-store", f"{STORE}/instance", "--cache-store-max-age", "5s"]
    program, *words = instance.command("serve", llama, *FREE_PORTS, *store)

    def answer_with_fresh_keys():
        instance.role |= issued_keys(2)
        return instance.paths.count(f"{ROLES}/worker") >= 3

    with Process(*words, binary=program) as server:
        server.wait_until(answer_with_fresh_keys)
        server.wait_for_log("ready: ")


def test_the_metadata_service_is_asked_only_as_a_last_resort(instance, llama, tmp_path):
    program, *words = instance.command("serve", llama, *FREE_PORTS, "--cache-store", tmp_path / "s")
    with Process(*words, binary=program) as server:
        server.wait_for_log("ready: ")
    # No region is set, so the SDK would ask for one if it were left to itself.
    assert instance.run("cache", "ls", STORE, env=s3.KEYS).returncode == 0
    (tmp_path / ".aws/config").write_text("[profile half]\naws_access_key_id = a\n")
    for name, message in (("half", "has only one of"), ("typo", "AWS_PROFILE names typo")):
        assert message in failure(instance.run("cache", "ls", STORE, env={"AWS_PROFILE": name}))
    (tmp_path / "token").write_text("token")
    for source in ("web identity", "container"):
        env = pod_role(source, "http://127.0.0.1:1", tmp_path / "token")
        assert "Could not connect" in failure(instance.run("cache", "ls", STORE, env=env))
    said = failure(instance.run("cache", "ls", STORE, disabled=True))
    assert "AWS_EC2_METADATA_DISABLED is set" in said
    assert instance.paths == []

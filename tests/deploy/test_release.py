"""The archive of tools/package, in a root file system with nothing else but the oldest glibc."""

import contextlib
import dataclasses
import json
import os
import platform
import posixpath
import pty
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import dockerfile, s3, tunnels
from support.certificates import certificate
from support.harness import BINARY, FREE_PORTS, PATIENCE, ROOT, outcome, toolchain_prefix
from support.hub import NAME, Hub
from support.minimal_root import FORBIDDEN, Root

PACKAGE = ROOT / "tools/package"
# Where the release is in the root file system. The space is there to catch a lack of quoting.
INSIDE = "/some where/shardwell"
# Where each distribution keeps its CA bundle.
CA_BUNDLES = {
    "debian": "/etc/ssl/certs/ca-certificates.crt",
    "rhel": "/etc/pki/tls/certs/ca-bundle.crt",
    "fedora": "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "suse": "/etc/ssl/ca-bundle.pem",
    "alpine": "/etc/ssl/cert.pem",
}
ASK = {"max_tokens": 8, "logprobs": 2, "ignore_eos": True}


def output(*words, **options):
    return subprocess.check_output(words, text=True, **options).strip()


def run(root, *words, **options):
    """Runs the program of a Root inside it, and returns the CompletedProcess."""
    command = [root.launcher(), *map(str, words)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options
    )


@pytest.fixture(scope="module")
def toolchain():
    return toolchain_prefix("build")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """The archive, made from another folder, over an older file, and under a private umask."""
    folder = tmp_path_factory.mktemp("the archive")
    (folder / "shardwell.tar.gz").write_text("older")
    subprocess.run([PACKAGE, "shardwell.tar.gz"], cwd=folder, umask=0o077, check=True)
    assert os.listdir(folder) == ["shardwell.tar.gz"]
    return folder / "shardwell.tar.gz"


@pytest.fixture(scope="module")
def release(archive, tmp_path_factory):
    """The unpacked archive."""
    folder = tmp_path_factory.mktemp("unpacked")
    output("tar", "-C", folder, "-xf", archive)
    assert os.listdir(folder) == ["shardwell"]
    return folder / "shardwell"


@pytest.fixture(scope="module")
def glibc(toolchain):
    """The files of the glibc that the compiler targets, which is the oldest that is supported."""
    (folder,) = toolchain.glob("*-linux-gnu/sysroot/lib64")
    names = r"ld-linux.*|lib(c|dl|m|pthread|resolv|rt|nss_files)\.so\.\d"
    files = {f"/lib64/{p.name}": p for p in folder.iterdir() if re.fullmatch(names, p.name)}
    loader = "ld-linux-aarch64.so.1"
    return files | ({f"/lib/{loader}": folder / loader} if platform.machine() == "aarch64" else {})


@pytest.fixture
def root(release, glibc, tmp_path):
    """A root with the release and glibc, and no HOME, /etc or /tmp. A link leads to the program."""
    links = {"/bin/shardwell": f"{INSIDE}/bin/shardwell"}
    root = Root(tmp_path, "/bin/shardwell", glibc | {INSIDE: release}, links=links)
    if (tried := run(root, "--help")).returncode == FORBIDDEN:
        pytest.skip(f"the kernel forbids user namespaces, or mounts in them: {tried.stderr}")
    return root


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    """The certificate and key of the tests' TLS servers."""
    return certificate(tmp_path_factory.mktemp("identity"), "server")


@pytest.fixture(scope="module")
def unrelated_ca(tmp_path_factory):
    """A certificate that has signed nothing that the servers present."""
    return certificate(tmp_path_factory.mktemp("stranger"), "stranger")[0]


@pytest.fixture
def hub(root, identity, tmp_path):
    """A mock hub behind TLS at `hub.port`. `root` is set to download from it."""
    with contextlib.closing(Hub(tmp_path, "127.0.0.1")) as hub, contextlib.ExitStack() as fronts:
        hub.port, hub.cdn_port = (
            fronts.enter_context(tunnels.tls_front(server.server_port, identity))
            for server in (hub.front, hub.cdn)
        )
        hub.cdn_url = f"https://127.0.0.1:{hub.cdn_port}"
        hub.home.mkdir()
        root.volumes["/home"] = hub.home
        root.env |= {"HOME": "/home", "HF_ENDPOINT": f"https://127.0.0.1:{hub.port}"}
        yield hub


def downloads_and_serves(launch, root, hub):
    """Checks that a server in `root` downloads the hub's model and generates from it."""
    server = launch.serve(NAME, binary=root.launcher())
    assert server.generate("a", **ASK).usage.completion_tokens == 8
    (weights,) = hub.home.rglob("model.safetensors")
    assert weights.read_bytes() == (hub.folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "words",
    [[], ["a.zip"], ["a.tar.gz", "b.tar.gz"], ["--x.tar.gz"], ["no/a.tar.gz"], ["folder.tar.gz"]],
)
def test_bad_arguments_are_refused_before_anything_is_installed(words, tmp_path):
    (tmp_path / "folder.tar.gz").mkdir()
    env = os.environ | {"SHARDWELL_TOOLCHAIN_DIR": f"{os.devnull}/toolchain"}
    ran = subprocess.run(
        [PACKAGE, *words], cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    assert ran.returncode == 1
    assert re.fullmatch("shardwell: (usage: |cannot write ).*\n", ran.stderr)
    assert os.listdir(tmp_path) == ["folder.tar.gz"]


def test_anyone_can_read_the_archive_and_compile_its_protos(archive, release, tmp_path):
    with tarfile.open(archive) as opened:
        members = {(m.uid, m.gid, m.mode, m.isdir() or "/bin/" in m.name) for m in opened}
    assert members - {(0, 0, 0o755, False)} == {(0, 0, 0o755, True), (0, 0, 0o644, False)}
    protos = sorted(path.name for path in ROOT.glob("proto/*.proto"))
    protoc = ["python", "-m", "grpc_tools.protoc", "-I.", f"--python_out={tmp_path}"]
    output(*protoc, *protos, cwd=release / "proto")


def test_each_library_has_its_licence(release, toolchain):
    assert (release / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    texts = {
        folder.name: b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        for folder in (release / "licenses").glob("*/")
    }
    listed = re.findall(r"^(\w[\w-]*)=", (ROOT / "tools/setup/env/build.txt").read_text(), re.M)
    tools = {"bazel", "gxx_linux-ARCH", "sysroot_linux-ARCH", "pkg-config", "python", "unearth"}
    only_for_tests = {"gmock", "gtest", "libboost"}
    wanted = set(listed) - tools - only_for_tests
    bundled = {f"lib/{path.name}" for path in release.glob("lib/*")}
    for path in toolchain.glob("conda-meta/*.json"):
        if bundled.intersection((record := json.loads(path.read_text()))["files"]):
            wanted.add(record["name"])
    assert {name for name in wanted if len(texts.get(name, b"")) < 500} == set()
    for name, words in {
        "xgrammar": b"Apache License",
        "dlpack": b"Apache License",
        "picojson": b"Kazuho Oku",
        "aws-crt-cpp": b"Apache License",
        "s2n": b"Apache License",
        "cjson": b"Dave Gamble",
        "tinyxml2": b"Lee Thomason",
        "nlohmann_json": b"Niels Lohmann",
        "flashinfer": b"FlashInfer community",
        "flash-attention": b"Jay Shah",
        "cutlass": b"Redistributions in binary form",
        "cccl": b"LLVM Exceptions",
        "cuda-cudart": b"NVIDIA",
        "libstdcxx": b"GCC RUNTIME LIBRARY EXCEPTION",
    }.items():
        assert words in texts[name]
    index = (release / "licenses/README").read_text()
    assert all(re.search(f"^{name} ", index, re.MULTILINE) for name in texts)


def test_the_release_holds_no_path_of_this_machine(release, toolchain):
    for file in (path for path in release.rglob("*") if path.is_file()):
        data = file.read_bytes()
        assert bytes(toolchain.parent) not in data, file
        assert bytes(ROOT) + b"/" not in data, file


def test_the_release_needs_only_what_the_manual_says(release, toolchain):
    (readelf,) = toolchain.glob("bin/*-linux-gnu-readelf")
    files = [*release.glob("bin/*"), *release.glob("lib/*")]
    said = output(readelf, "--dynamic", "--version-info", "--wide", *files)
    folders = {f for found in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", said) for f in found.split(":")}
    assert {posixpath.normpath(f.replace("$ORIGIN", "/lib")) for f in folders} == {"/lib"}

    manual = (ROOT / "docs/install.md").read_text()
    floor = int(re.search(r"glibc 2\.(\d+) or later", manual)[1])
    assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", said))) <= floor
    assert f"sysroot_linux-ARCH=2.{floor}\n" in (ROOT / "tools/setup/env/build.txt").read_text()
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", said)) - {file.name for file in files}
    beyond_glibc = {n for n in needed if not re.match(r"ld-|lib(c|dl|m|pthread|resolv|rt)\.", n)}
    assert beyond_glibc | {"libcuda.so.1"} == set(re.findall(r"^\| `(lib\w\S+)` ", manual, re.M))


def test_the_images_nccl_is_as_new_as_the_build_and_symmetric_memory_need():
    def release(pattern, path):
        (found,) = re.findall(pattern, (ROOT / path).read_text(), re.M)
        return tuple(map(int, found))

    image = release(r"libnccl2=(\d+)\.(\d+)\.(\d+)-", "deploy/Dockerfile")
    assert image >= release(r"^nccl=(\d+)\.(\d+)\.(\d+)$", "tools/setup/env/cuda.txt")
    header = "kernels/cuda/collective/nccl_collective.h"
    assert image >= release(r"SoundSymmetricKernels = (\d)(\d\d)(\d\d);", header)


def test_the_version_names_the_commit(release, tiny_server):
    git = ["git", "--git-dir=.git", "--work-tree=."]
    commit = os.environ.get("SHARDWELL_COMMIT")
    if not commit and (ROOT / ".git").exists():
        changed = output(*git, "diff", "--name-only", "HEAD", cwd=ROOT)
        commit = output(*git, "rev-parse", "HEAD", cwd=ROOT) + ("-dirty" if changed else "")
    commit = commit or output(ROOT / "tools/commit")
    version = tiny_server.http("/version")[1]["version"]
    assert (
        output(release / "bin/shardwell", "--version") == f"shardwell {version} (commit {commit})"
    )


def test_two_ranks_serve_with_nothing_to_write_to(launch, root, llama, tiny_server):
    root.files["/model"] = llama
    options = {"tensor_parallel_size": 2, "kv_cache_dtype": "float32", "cache_store": ""}
    server = launch.serve("/model", binary=root.launcher(), **options)
    assert outcome(server.generate("a", **ASK)) == outcome(tiny_server.generate("a", **ASK))
    assert len(server.pids()) == 2
    for pid in server.pids():
        assert Path(f"/proc/{pid}/uid_map").read_text().split()[0] == str(root.uid)
        assert re.search(r"CapEff:\s+0+\n", Path(f"/proc/{pid}/status").read_text())
        assert set(os.listdir(f"/proc/{pid}/root")) - {"lib"} == {
            *("bin", "dev", "lib64", "model", "proc", "some where")
        }
    asked = run(root, "generate", "a", "--max-tokens", 2, "--server", server.address)
    assert asked.returncode == 0, asked.stderr


def test_the_hosts_libraries_do_not_replace_its_own(root, release):
    root.files["/other/libssl.so.3"] = root.files["/other/libstdc++.so.6"] = release / "LICENSE"
    root.env["LD_LIBRARY_PATH"] = "/other"
    assert run(root, "--version").returncode == 0


def test_chat_finds_the_systems_terminals(launch, root, toolchain, llama):
    server = launch.serve(llama, chat_template="{{ messages[-1].content }}")
    root.env["TERM"] = "xterm"

    def complains():
        terminal, device = pty.openpty()
        command = [root.launcher(), "chat", "--server", server.address]
        with subprocess.Popen(command, stdin=device, stdout=device, stderr=device) as chat:
            os.close(device)
            try:
                shown = b""
                while b"> " not in shown:
                    shown += os.read(terminal, 1024)  # It raises once `chat` has ended.
            finally:
                chat.kill()
                os.close(terminal)
        return b"dumb terminal" in shown

    assert complains()
    root.files["/usr/share/terminfo"] = toolchain / "share/terminfo"
    assert not complains()


def test_the_cuda_backend_is_found_and_names_what_the_host_lacks(root, glibc):
    def finding():
        return re.search("FAIL +cuda +(.*)", run(root, "doctor", "--device", "cuda").stdout)[1]

    assert "no NVIDIA driver (libcuda.so.1)" in finding()
    # Any library will do for a driver, until the CUDA runtime asks it something.
    root.files["/lib64/libcuda.so.1"] = glibc["/lib64/libdl.so.2"]
    root.env["LD_LIBRARY_PATH"] = "/cuda"
    linked = output("ldd", Path(BINARY).with_name("libshardwell_cuda.so"))
    for name in ("libcublasLt.so.13", "libnccl.so.2"):
        assert f"cannot load {INSIDE}/lib/libshardwell_cuda.so: {name}: " in finding()
        root.files[f"/cuda/{name}"] = re.search(rf"{name} => (.*) \(", linked)[1]
    assert "cudaGetDeviceCount" in finding()


@pytest.mark.parametrize("system", CA_BUNDLES)
def test_downloads_use_the_systems_ca_bundle(launch, root, hub, identity, system):
    root.files[CA_BUNDLES[system]] = identity[0]
    downloads_and_serves(launch, root, hub)


def test_a_user_with_no_home_downloads_into_the_working_directory(launch, root, hub, identity):
    root.files[CA_BUNDLES["debian"]] = identity[0]
    del root.env["HOME"]
    assert "name a writable folder in HF_HOME" in run(root, "serve", NAME, *FREE_PORTS).stderr
    root.cwd = "/home"
    downloads_and_serves(launch, root, hub)


def test_ssl_cert_file_replaces_the_systems_ca_bundle(launch, root, hub, identity, unrelated_ca):
    root.files |= {CA_BUNDLES["debian"]: unrelated_ca, "/own.pem": identity[0]}
    root.env["SSL_CERT_FILE"] = "/own.pem"
    downloads_and_serves(launch, root, hub)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_downloads_go_through_a_proxy(launch, root, hub, identity, scheme):
    root.files[CA_BUNDLES["debian"]] = identity[0]
    # Only the proxy knows where these lead.
    root.env["HF_ENDPOINT"], hub.cdn_url = "https://127.0.0.1:1", "https://127.0.0.1:2"
    routes = {"127.0.0.1:1": hub.port, "127.0.0.1:2": hub.cdn_port}
    with tunnels.proxy(routes, identity if scheme == "https" else None) as port:
        root.env["HTTPS_PROXY"] = f"{scheme}://127.0.0.1:{port}"
        downloads_and_serves(launch, root, hub)


def test_an_untrusted_hub_is_refused(root, hub, identity, unrelated_ca):
    def refusal():
        ran = run(root, "serve", NAME, *FREE_PORTS)
        assert (ran.returncode, hub.requests) == (1, [])
        return ran.stderr

    assert "install ca-certificates" in refusal()
    root.files[CA_BUNDLES["debian"]] = unrelated_ca
    assert "if a private authority signed it" in refusal()
    root.files |= {CA_BUNDLES["debian"]: identity[0], "/own.pem": unrelated_ca}
    root.env["SSL_CERT_FILE"] = "/own.pem"
    assert "if a private authority signed it" in refusal()


def check_ca_lookup(root, authority, unrelated_ca, *words):
    """Checks that a command finds its CA bundle wherever downloads from the hub do."""

    def works(files, **env):
        changed = dataclasses.replace(root, files=root.files | files, env=root.env | env)
        return run(changed, *words).returncode == 0

    for path in CA_BUNDLES.values():
        assert works({path: authority}), path
    system = CA_BUNDLES["debian"]
    assert not works({system: unrelated_ca})
    assert works({system: unrelated_ca, "/own.pem": authority}, SSL_CERT_FILE="/own.pem")
    assert not works({system: authority}, SSL_CERT_FILE="/absent.pem")


def test_the_grpc_client_finds_the_same_ca_bundles(launch, root, llama, identity, unrelated_ca):
    server = launch.serve(llama, ssl_certfile=identity[0], ssl_keyfile=identity[1])
    words = ["status", "--tls", "--server", server.address]
    check_ca_lookup(root, identity[0], unrelated_ca, *words)


def test_s3_finds_the_same_ca_bundles(root, identity, unrelated_ca, tmp_path):
    with s3.minio(tmp_path / "minio") as plain, tunnels.tls_front(plain, identity) as port:
        root.env |= s3.KEYS | {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{port}"}
        root.env["AWS_MAX_ATTEMPTS"] = "1"
        check_ca_lookup(root, identity[0], unrelated_ca, "cache", "ls", f"s3://{s3.BUCKET}/a")


@pytest.fixture(scope="module")
def stages():
    """The stages of deploy/Dockerfile."""
    return dockerfile.stages(ROOT / "deploy/Dockerfile")


@pytest.fixture(scope="module")
def unpacked_stage(stages, archive, tmp_path_factory):
    """The files of the stage `unpacked`, made by following the archive through the Dockerfile."""
    made = dockerfile.every(stages["build"], "RUN")[-1].split("tools/package ")[1]
    assert dockerfile.only(stages["archive"], "COPY") == f"--from=build {made} /"
    assert dockerfile.only(stages["unpacked"], "COPY") == f"--from=archive {made} ./"
    top = tmp_path_factory.mktemp("stage")
    folder = top / dockerfile.only(stages["unpacked"], "WORKDIR")[1:]
    folder.mkdir()
    (folder / Path(made).name).symlink_to(archive)
    output("sh", "-c", dockerfile.only(stages["unpacked"], "RUN"), cwd=folder)
    return top


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_an_image_serves_as_its_stage_describes(
    launch, root, hub, glibc, identity, stages, unpacked_stage, target
):
    """glibc and a CA bundle stand in for the base image, and only the volume is writable."""
    stage = stages[target]
    origin, source, destination = dockerfile.only(stage, "COPY").split()
    assert (origin, destination) == ("--from=unpacked", "/opt/shardwell")
    assert dockerfile.only(stage, "USER") == "10001:10001"
    assert json.loads(dockerfile.only(stage, "ENTRYPOINT")) == ["shardwell"]
    volume, commands = dockerfile.only(stage, "VOLUME"), " ".join(dockerfile.every(stage, "RUN"))
    assert f"--uid 10001 --gid 10001 --create-home --home-dir {volume} " in commands
    assert " ca-certificates " in commands
    for path in re.findall(r"/opt/shardwell(\S+)", commands):
        assert (unpacked_stage / (source + path)[1:]).exists()
    image = Root(
        root.scratch,
        "shardwell",
        glibc | {destination: unpacked_stage / source[1:], CA_BUNDLES["debian"]: identity[0]},
        volumes={volume: hub.home},
        env=dockerfile.environment(stage) | {"HF_ENDPOINT": root.env["HF_ENDPOINT"]},
        cwd=dockerfile.only(stage, "WORKDIR"),
        uid=10001,
        gid=10001,
    )
    assert "serve" in run(image, *json.loads(dockerfile.only(stage, "CMD"))).stdout
    usage = run(image, "coordinator", "--help").stdout
    ports = re.findall(r"--(?:grpc-|cluster-)?port \S+ \[(\d+)\]", usage)
    assert sorted(ports) == sorted(dockerfile.only(stage, "EXPOSE").split())
    downloads_and_serves(launch, image, hub)

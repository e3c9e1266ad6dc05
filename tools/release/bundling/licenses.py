"""Gathers the licence of everything that is bundled, or linked into a program."""

import dataclasses
import json
import platform
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from release.bundling.toolchain import BundleError, Toolchain, bazel

PLATFORM = "linux-" + platform.machine().removeprefix("x86_")
# Packages whose headers or static libraries are compiled in.
COMPILED_IN = [
    "cli11",
    "libboost-headers",
    "libhwy",
    "libopentelemetry-cpp",
    "nlohmann_json",  # It is compiled into opentelemetry-cpp's exporter for HTTP.
    "prometheus-cpp",
    f"sysroot_{PLATFORM}",  # glibc's start-up code
]
GCC_LICENSE = "GPL-3.0-only WITH GCC-exception-3.1"
INTRODUCTION = """\
shardwell is under Apache-2.0; see ../LICENSE. These components are in lib/, or are linked into its
programs. Each has a folder here, with its terms.

A build string names the conda-forge package that a file came from, whose recipe names its source.
The files are unchanged, but for debugging information and the build machine's paths. xgrammar is
changed as shardwell's WORKSPACE file says.

"""

Record = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Component:
    """A bundled package. `texts` has the contents of its licence files, by name."""

    name: str
    version: str
    license: str
    texts: Mapping[str, bytes]


def records(prefix: Path) -> dict[str, Record]:
    """Returns conda's record of each package in an environment, by name."""
    found = (json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json"))
    return {record["name"]: record for record in found}


def license_texts(prefix: Path, record: Record) -> dict[str, bytes]:
    """Returns a package's licence files, by name.

    Most are not installed, but stay in conda's package cache. Installed ones are added, since
    PCRE2's file in the cache only refers to another.
    """
    folder = Path(record["extracted_package_dir"], "info/licenses")
    files = [path for path in folder.rglob("*") if path.is_file()]
    if not files:
        raise BundleError(
            f"the licence of {record['name']} is not in {folder}; if conda's cache was cleaned, "
            f"delete {prefix} and run again"
        )
    texts = {str(path.relative_to(folder)): path.read_bytes() for path in files}
    for name in record["files"]:
        if re.fullmatch(r"share/doc/[^/]+/LICEN[CS]E[^/]*", name):
            texts.setdefault(Path(name).name, (prefix / name).read_bytes())
    return texts


def from_record(record: Record, texts: Mapping[str, bytes]) -> Component:
    return Component(
        record["name"], f"{record['version']} {record['build']}", record["license"], texts
    )


def toolchain_components(prefix: Path, libraries: Iterable[Path]) -> Iterable[Component]:
    """Yields the conda packages that own `libraries`, and those that are compiled in."""
    installed = records(prefix)
    owners = {file: name for name, record in installed.items() for file in record["files"]}
    bundled = {owners[str(path.resolve().relative_to(prefix.resolve()))] for path in libraries}
    # GCC's packages have only the exception, and not the licence that it is an exception to.
    gcc = {
        "COPYING3": license_texts(prefix, installed[f"binutils_{PLATFORM}"])["COPYING3"],
        "COPYING.RUNTIME": (prefix / "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION").read_bytes(),
    }
    for name in bundled.union(COMPILED_IN):
        record = installed[name]
        is_gcc = record["license"] == GCC_LICENSE
        yield from_record(record, gcc if is_gcc else license_texts(prefix, record))


def xgrammar_components() -> Iterable[Component]:
    """Yields xgrammar and the libraries that its source includes."""
    source = Path(bazel("info", "output_base"), "external/xgrammar")
    version = (source / "PKG-INFO").read_text().split("\nVersion: ")[1].split()[0]
    own = {name: (source / name).read_bytes() for name in ("LICENSE", "NOTICE")}
    yield Component("xgrammar", version, "Apache-2.0", own)
    dlpack = (source / "3rdparty/dlpack/LICENSE").read_bytes()
    yield Component("dlpack", "xgrammar's", "Apache-2.0", {"LICENSE": dlpack})
    comment, end, _ = (source / "3rdparty/picojson/picojson.h").read_bytes().partition(b"*/\n")
    yield Component("picojson", "xgrammar's", "BSD-2-Clause", {"LICENSE": comment + end})


def aws_components(prefix: Path) -> Iterable[Component]:
    """Yields the libraries compiled into AWS's SDK, whose package has only its own terms."""
    for name, header, license_name in [
        ("cjson", "cJSON.h", "MIT"),
        ("tinyxml2", "tinyxml2.h", "Zlib"),
    ]:
        source = (prefix / "include/aws/core/external" / name / header).read_bytes()
        comment, end, _ = source.partition(b"*/")
        yield Component(name, "aws-sdk-cpp's", license_name, {"LICENSE": comment + end + b"\n"})


def flashinfer_components(prefix: Path) -> Iterable[Component]:
    """Yields the libraries whose headers come from FlashInfer's wheel.

    The wheel has no licence files for CUTLASS, FlashAttention or CCCL. The first two have the same
    terms, which CUTLASS's headers give. CCCL's are taken from its package in `prefix`.
    """
    source = Path(bazel("info", "output_base"), "external/flashinfer")
    (info,) = source.glob("flashinfer_python-*.dist-info")
    own = {name: (info / "licenses" / name).read_bytes() for name in ("LICENSE", "NOTICE")}
    yield Component("flashinfer", info.stem.split("-")[1], "Apache-2.0", own)

    def first_comment(path: str) -> bytes:
        return b"".join((source / "flashinfer/data" / path).read_bytes().partition(b"*/\n")[:2])

    bsd = first_comment("cutlass/include/cutlass/version.h")
    yield Component("cutlass", "FlashInfer's", "BSD-3-Clause", {"LICENSE": bsd})
    authors = first_comment("include/flashinfer/attention/hopper/epilogue.cuh")
    terms = b"/*\n" + bsd[bsd.index(b" * Redistribution and use") :]
    yield Component("flash-attention", "FlashInfer's", "BSD-3-Clause", {"LICENSE": authors + terms})
    cccl = records(prefix)["cccl"]
    yield Component("cccl", "FlashInfer's", cccl["license"], license_texts(prefix, cccl))


def cuda_runtime(prefix: Path) -> Component:
    """Returns the CUDA runtime, which is linked into the CUDA library."""
    record = records(prefix)["cuda-cudart"]
    major = record["version"].split(".")[0]
    return Component(record["name"], major, record["license"], license_texts(prefix, record))


def write_licenses(toolchain: Toolchain, libraries: Iterable[Path], folder: Path) -> None:
    """Writes a folder for each component, and a README that lists them.

    `libraries` are the toolchain's files that were bundled.
    """
    components = [
        *toolchain_components(toolchain.build, libraries),
        *xgrammar_components(),
        *aws_components(toolchain.build),
        *flashinfer_components(toolchain.package),
        cuda_runtime(toolchain.package),
    ]
    lines = []
    for component in sorted(components, key=lambda component: component.name):
        for name, text in component.texts.items():
            path = folder / component.name / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
        lines.append(f"{component.name:<22} {component.version:<32} {component.license}\n")
    (folder / "README").write_text(INTRODUCTION + "".join(lines))

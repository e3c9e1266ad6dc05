"""Proves and times the CUDA backend on a host that has a GPU, but no network and no Bazel.

  tools/gpu-check pack bundle.tar.gz     in a checkout
  tar xf bundle.tar.gz                   on the host, and then:
  gpu-check/gpu-check run [STAGE...]     `first` proves the most in one call

The host needs a driver, CUDA 13's cuBLAS and NCCL (Python wheels will do) and, for some checks,
PyTorch and transformers. Each stage takes under eight minutes and goes on past a failure. Results
and logs are kept in --out, and the closing table has every stage that was run with that folder.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from gpu_check import candidates, fine_tunes, first, kernels, quantized, serving, speed
from gpu_check.host import Host
from gpu_check.report import Stage, print_table

STAGES = {
    "first": first.first,
    "kernels": kernels.conformance,
    "sanitizers": kernels.sanitizers,
    "serving": serving.one_rank,
    "ranks": serving.several_ranks,
    "any-size": serving.any_size,
    "families": serving.families,
    "quantized": quantized.correctness,
    "candidates": candidates.correctness,
    "fine-tunes": fine_tunes.correctness,
    "attention": speed.attention,
    "speed": speed.streams,
    "fp8-cache-speed": speed.fp8_cache,
    "candidate-speed": candidates.timings,
    "family-speed": speed.families,
    "quantized-speed": quantized.timings,
    "lora-speed": fine_tunes.timings,
    "transformers": speed.transformers_decode,
    "scaling": speed.scaling,
    "collective-speed": candidates.collective_timings,
    "any-size-speed": speed.any_size,
    "startup": speed.startup,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "gpu-check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("pack", help="build the bundle").add_argument("file", type=Path)
    run = commands.add_parser("run", help="run stages of an unpacked bundle")
    run.add_argument(
        "stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)}; all by default"
    )
    run.add_argument(
        "--out", type=Path, default=Path("gpu-check-results"), help="for results and logs"
    )
    run.add_argument(
        "--device",
        choices=["cuda", "cpu", "emulator"],
        default="cuda",
        help="the last two rehearse the checks without a GPU, on tiny shapes",
    )
    options = parser.parse_args()
    if unknown := [name for name in getattr(options, "stages", []) if name not in STAGES]:
        parser.error(f"there is no stage {unknown[0]}; choose from {', '.join(STAGES)}")
    return options


def main() -> int:
    options = parse()
    home = Path(__file__).resolve().parents[1]
    if options.command == "pack":
        from gpu_check import pack  # This module imports what only a checkout has.

        return pack.pack(home.parent, options.file)
    if not (home / "bin/shardwell").exists():
        sys.exit("gpu-check: `run` works in an unpacked bundle; `tools/gpu-check pack` makes one")
    options.out.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in options.stages or STAGES:
        stage = Stage(name, options.out, rehearsal=options.device != "cuda")
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
            STAGES[name](stage, Host(home, options.device, Path(scratch), stage))
        failed |= stage.failed
    print_table(options.out, list(STAGES))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

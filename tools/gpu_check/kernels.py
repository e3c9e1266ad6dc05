"""The stages that check the kernels on their own, with no server."""

import re
import shutil

from gpu_check.host import Host
from gpu_check.report import Stage, require

# A rehearsal without a GPU runs only these conformance tests, since tools/test runs them all.
REHEARSED = "RowOperations*"
# These check our kernels only. cuBLASLt asks the driver for things that may fail, and goes on.
SANITIZER_OPTIONS = ["--error-exitcode=1", "--report-api-errors=no", "--kernel-name=kns=shardwell"]
# These features round activations to FP8. Only the stage `candidates` allows for that.
ROUNDING_FEATURES = "cublaslt-fp8,cutlass-experts"


def gtest(host: Host, words: list[object], seconds: float, disabled_features: str = "") -> str:
    """Runs a GoogleTest program, and returns how many tests passed. Raises if any fails."""
    env = host.env | {
        "SHARDWELL_TEST_DISABLED_GPU_FEATURES": f"{ROUNDING_FEATURES},{disabled_features}"
    }
    out = host.run(words, seconds, env)
    passed = re.search(r"^\[  PASSED  \] (\d+) test", out, re.MULTILINE)
    skipped = re.search(r"^\[  SKIPPED \] (\d+) test", out, re.MULTILINE)
    require(passed and passed[1] != "0", "no test ran")
    also = f", {skipped[1]} skipped (the log says why)" if skipped else ""
    return f"{passed and passed[1]} passed{also}"


def run_tests(stage: Stage, host: Host, check: str, words: list[object], seconds: float) -> None:
    """Runs a GoogleTest program, and records its result under the name `check`."""
    stage.run(check, lambda: gtest(host, words, seconds))


def doctor(stage: Stage, host: Host) -> None:
    """Records each finding of `shardwell doctor`."""
    with stage.attempt("doctor"):
        for line in host.doctor.splitlines():
            if found := re.match(r"(ok|FAIL) +(gpu \d+|\S+) +(.*)", line):
                stage.record(f"doctor: {found[2]}", found[3], status=found[1])
        require("/dev/shm" in host.doctor, "it did not finish")


def ptx_wrappers(stage: Stage, host: Host) -> None:
    run_tests(stage, host, "PTX wrappers", [host.bin / "cuda_test", "--gtest_filter=*PtxTest*"], 30)


def conformance(stage: Stage, host: Host) -> None:
    """Runs the stage `kernels`, which compares each kernel with the reference backend."""
    doctor(stage, host)
    if host.device == "cuda":
        tests = host.bin / "cuda_test"
        ptx_wrappers(stage, host)
        run_tests(stage, host, "timed products", [tests, "--gtest_filter=MatmulTest.*"], 60)
        run_tests(stage, host, "quantised products", [tests, "--gtest_filter=Quantized/*"], 30)
        run_tests(stage, host, "collectives", [tests, "--gtest_filter=CollectiveTest.*"], 90)
    suite = f"{host.device.title()}/*.{'*' if host.on_real_gpu else REHEARSED}"
    run_tests(
        stage, host, "conformance", [host.bin / "conformance_test", f"--gtest_filter={suite}"], 240
    )


def sanitizers(stage: Stage, host: Host) -> None:
    """Runs the stage `sanitizers`: the conformance tests under compute-sanitizer's tools."""
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    everything = ["*/Bf16Deterministic", "*MatMul*/Bf16"]
    # racecheck is by far the slowest, and sees only shared memory.
    sharing = [
        f"{name}*/Bf16"
        for name in (
            "AttentionTakes",
            "AttentionReadsAnFp8",
            "ANaN",
            "RowOperations",
            "Filters",
            "MatMul",
            "Experts",
            "QuantizedMatMulMatches",
            "QuantizedExperts",
        )
    ]
    for tool, tests, seconds in (
        ("memcheck", everything, 130),
        ("synccheck", everything, 90),
        ("racecheck", sharing, 220),
    ):
        suite = "--gtest_filter=" + ":".join(
            f"Cuda/*.{test}" for test in (tests if host.on_real_gpu else [REHEARSED])
        )
        check = f"compute-sanitizer {tool}"
        if sanitizer is None or host.device != "cuda":
            stage.record(check, "it needs compute-sanitizer and --device cuda", status="skip")
            continue
        words = [
            sanitizer,
            f"--tool={tool}",
            *SANITIZER_OPTIONS,
            host.bin / "conformance_test",
            suite,
        ]
        run_tests(stage, host, check, words, seconds)

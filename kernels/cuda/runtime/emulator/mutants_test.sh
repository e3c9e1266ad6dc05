#!/usr/bin/env bash
# Checks that the conformance suite passes on the sound library, and finds wrong results in each
# faulty one. Their attention kernels lack a barrier, or read the wrong entry of the page table.
#
#   mutants_test.sh CONFORMANCE_TEST SOUND_LIBRARY FAULTY_LIBRARY...
set -euo pipefail
unset XML_OUTPUT_FILE
suite=$1

check() {
  SHARDWELL_CUDA_LIBRARY=$1 "$suite" \
    --gtest_filter='Cuda/*.AttentionMatchesAndARowKeepsItsBitsInAnyChunk/Bf16Deterministic' 2>&1
}

check "$2"
for library in "${@:3}"; do
  output=$(check "$library") || true
  echo "$library:"
  grep -m 1 -E 'row [0-9]+, column [0-9]+: .* is not' <<<"$output" || {
    echo "the fault went unseen: $output"
    exit 1
  }
done

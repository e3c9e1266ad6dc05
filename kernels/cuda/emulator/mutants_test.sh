#!/usr/bin/env bash
# The conformance suite must find wrong results in each library, where attention has a fault
# planted: a barrier is gone, or the page walk is off by one.
#
#   mutants_test.sh CONFORMANCE_TEST LIBRARY...
set -euo pipefail
unset XML_OUTPUT_FILE
for library in "${@:2}"; do
  output=$(SHARDWELL_CUDA_LIBRARY=$library "$1" \
    --gtest_filter='Cuda/*.AttentionMatchesAndARowKeepsItsBitsInAnyChunk/Bf16Deterministic' 2>&1) || true
  echo "$library:"
  grep -m 1 -E 'row [0-9]+, column [0-9]+: .* is not' <<<"$output" || {
    echo "the fault went unseen: $output"
    exit 1
  }
done

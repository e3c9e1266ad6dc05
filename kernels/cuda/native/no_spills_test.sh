#!/usr/bin/env bash
# Reads ptxas's reports. Every kernel must keep all its values in registers, on both architectures.
set -euo pipefail
awk '
  /Compiling entry function/ { kernel = $7; arch = $9; compiled[arch]++ }
  /bytes stack frame/ { checked++; if ($1 + $5 + $9 > 0) { print arch, kernel, $0; failed = 1 } }
  END {
    for (arch in compiled) { print compiled[arch], "kernels for", arch; archs++; total += compiled[arch] }
    if (archs != 2 || checked < total) { print "the reports are not as expected"; failed = 1 }
    exit failed
  }
' "$@"

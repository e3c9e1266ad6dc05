#!/usr/bin/env bash
# Checks in ptxas's reports that no kernel has a stack frame or spills, on any architecture.
set -euo pipefail
awk '
  /Compiling entry function/ { kernel = $7; arch = $9; compiled[arch]++ }
  /bytes stack frame/ { checked++; if ($1 + $5 + $9 > 0) { print arch, kernel, $0; failed = 1 } }
  END {
    for (i = split("sm_80 sm_90a sm_100 sm_120", archs); i > 0; i--) {
      count = compiled["\047" archs[i] "\047"]
      print count + 0, "kernels for", archs[i]
      if (count == 0) failed = 1
      total += count
    }
    if (checked < total) { print "the reports are not as expected"; failed = 1 }
    exit failed
  }
' "$@"

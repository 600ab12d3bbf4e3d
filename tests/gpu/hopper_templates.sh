#!/usr/bin/env bash
# Builds and runs the tests of the sm_90 templates. Needs an H100 or H200.
# Usage: hopper_templates.sh [GROUP...]
# Set NVCC_FLAGS= (empty) to time the kernels without the watchdog in their barrier waits.
# With it, a barrier that never completes shows as an illegal memory access.
set -uo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source_file=$root/tests/gpu/hopper_templates.cu
groups=${*:-$(grep -oP 'GROUP == \K\d+' "$source_file")}
cores=$(OMP_NUM_THREADS= nproc) # nproc would obey it.
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

for group in $groups; do
  while (($(jobs -rp | wc -l) >= cores)); do wait -n; done
  # shellcheck disable=SC2086
  nvcc -std=c++20 -O2 -gencode=arch=compute_90a,code=sm_90a ${NVCC_FLAGS--DINGOT_WATCHDOG} \
    -Xptxas -warn-spills -I"$root" -DGROUP="$group" "$source_file" -o "$build/$group" \
    >"$build/$group.log" 2>&1 &
done
wait

status=0
for group in $groups; do
  echo "== group $group"
  cat "$build/$group.log"
  # ptxas reports serialised wgmma and ignored setmaxnreg as mere notes.
  if grep -q 'C75[0-9][0-9]' "$build/$group.log"; then status=1; fi
  if ! timeout 30 "$build/$group"; then
    echo "FAIL group $group"
    status=1
  fi
done
exit $status

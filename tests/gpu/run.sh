#!/usr/bin/env bash
# Runs the GPU suite with a packaged compiler. Needs nvcc and a Python with onnx, onnxruntime,
# pytest and pytest-xdist. TIME_LIMIT (seconds) ends the run early, with the results so far.
set -euo pipefail

if [[ $# -lt 1 || ! -f $1 ]]; then
  echo "usage: [TIME_LIMIT=SECONDS] $0 PACKAGE.tar.gz [PYTEST OPTIONS]" >&2
  exit 2
fi
if ! nvidia-smi -L; then
  echo "The GPU suite needs an NVIDIA GPU and its driver." >&2
  exit 3
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -xzf "$1" -C "$work"
shift
INGOT=$(find "$work" -path '*/bin/ingot' -print -quit)
export INGOT=${INGOT:?the package holds no bin/ingot}
cores=$(OMP_NUM_THREADS= nproc) # nproc would obey it.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

cd "$(dirname "$0")/../.."
timeout --foreground --signal INT --kill-after 15 "${TIME_LIMIT:-0}" "${PYTHON:-python3}" -m pytest \
  tests/gpu tests/e2e/test_awkward_models.py tests/e2e/test_random_graphs.py \
  tests/e2e/test_{control_flow,generation,image_kernels,independent_rows,indices,state,ties,variants}.py \
  tests/e2e/test_{quantize,operator_specs,random_operators,ranges,varying_sizes}.py \
  tests/e2e/test_{slots,experts,rounding,precision,random_flow,branches,spare_rows,encoder_decoders}.py \
  tests/e2e/test_{shared_kernels,in_place}.py tests/e2e/deployment/test_{shapes,mixed_lengths}.py tests/e2e/python/test_{pytorch,io_binding}.py \
  --target auto --bisect-seconds 0 --run-seconds 30 -n "$cores" --dist loadgroup \
  -q --tb=short --no-header -p no:cacheprovider "$@"

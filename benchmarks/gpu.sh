#!/usr/bin/env bash
# All the measurements on a GPU, with JAX: the step against the textbook's, the step without each
# tuned method, and Table 1's best row in full. The same command continues where it was stopped.
#
#     benchmarks/gpu.sh mnist.npz FOLDER
set -euo pipefail
mnist=$1 out=$2 here=$(dirname "$0")
export KERAS_BACKEND=jax XLA_FLAGS=${XLA_FLAGS---xla_gpu_enable_triton_gemm=false}
mkdir -p "$out"

stage() {
    local result="$out/$1.txt"
    shift
    if [ -f "$result" ]; then cat "$result"; return; fi
    python3 "$@" | tee "$result.partial"
    mv "$result.partial" "$result"
}

stage speed "$here/gpu_speed.py"
stage tuning "$here/gpu_speed.py" --precision mixed_bfloat16 --tune
stage table1 "$here/gpu_table1.py" "$mnist" --rows routing3 --precision mixed_bfloat16 --out "$out"

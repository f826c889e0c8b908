#!/usr/bin/env bash
# Install from a wheel with cu13, and from a git URL with cu12 and no C compiler, outside the
# checkout, and use both.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$checkout/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export RTCKERN_CACHE_DIR=$scratch/cache

check() {
    local name=$1 nvrtc=$2 fast_path=$3 requirement=$4
    "$python" -m venv "$name"
    "$name/bin/python" -m pip install --quiet "$requirement"
    "$name/bin/python" quickstart.py >quickstart.log
    tail -n 1 quickstart.log
    "$name/bin/rtckern" info | grep -E "^NVRTC +$nvrtc\."
    "$name/bin/rtckern" info | grep -E "^Fast path +in $fast_path"
    "$name/bin/rtckern" precompile add gelu uniform "sum(a * randn(seed))" "astype(x, 'float8_e4m3fn')" \
        --dtype float16 bfloat16 float64 --arch sm_75 sm_90
    "$name/bin/rtckern" precompile --all --dtype complex64 --arch sm_80
    ls "$name"/lib/python*/site-packages/rtckern/{py.typed,functions.pyi} >/dev/null
}

git clone --quiet "$checkout" clone
cp clone/examples/quickstart.py .
"$python" -m build --wheel --outdir dist clone >build.log
check from-wheel 13 C "$(ls dist/*-abi3-*.whl)[cu13]"
CC=false check from-git 12 Python "rtckern[cu12] @ git+file://localhost$scratch/clone"

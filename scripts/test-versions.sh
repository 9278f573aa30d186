#!/usr/bin/env bash
# Tests one wheel on several Pythons, each with the oldest and the newest libraries it may have.
# Usage: test-versions.sh UV WHEEL 'PYTHON...' [PYTEST_ARGUMENT...]
set -euo pipefail
uv=$1 wheel=$2 pythons=$3
shift 3

# The minimums that pyproject.toml states. Before 2.2.2, NumPy itself crashes on a comparison that
# the random formulas make: of a strided integer array with an int outside its dtype's range.
oldest=(numpy==2.2.2 ml_dtypes==0.7.0 threadpoolctl==3.2.0)
# Without constraints.txt, so that a release which breaks us shows here first.
newest=(--upgrade --group ecosystem)
# Numba holds NumPy back for a while after each release.
newest_numpy=(--upgrade numpy)
# These take gigabytes, so only the first Python gets them.
oldest_tensors=(--group tensors torch==2.8.0 jax==0.7.0)
newest_tensors=(--upgrade --group tensors)

environments=$(mktemp -d)
trap 'rm -rf "$environments"' EXIT
status=0
for python in $pythons; do
    choices=('newest[@]' 'newest_numpy[@]')
    # The oldest NumPy has no wheel for a later Python.
    if "$python" -c 'import sys; sys.exit(sys.version_info >= (3, 14))'; then
        choices+=('oldest[@]')
    fi
    if [ "$python" = "${pythons%% *}" ]; then
        choices+=('oldest_tensors[@]' 'newest_tensors[@]')
    fi
    for choice in "${choices[@]}"; do
        "$uv" venv -q --clear --no-python-downloads --python "$python" "$environments/venv"
        interpreter=$environments/venv/bin/python
        "$uv" pip install -q --python "$interpreter" --group test "$wheel" "${!choice}"
        "$interpreter" --version
        "$uv" pip freeze --python "$interpreter" | grep -E '^(numpy|ml.dtypes|torch|jax)=='
        "$interpreter" -m pytest -q "$@" || status=1
    done
done
exit "$status"

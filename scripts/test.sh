#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
setup dev
cd "$root"
OMP_NUM_THREADS=1 exec python -m pytest --numprocesses 2 --dist worksteal "$@"

#!/usr/bin/env bash
# Uses the active Python, which needs elmhead's dependencies, pytest and hypothesis; nothing is installed.
#   scripts/gpu.sh                    the GPU tests and the benchmark, on generated data
#   scripts/gpu.sh cifar [overrides]  full-width VGG16: 50 epochs on CIFAR-10, unless overridden
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "There is no CUDA device.")'
if [ "${1:-}" = cifar ]; then
  shift
  python train.py data=cifar10 trainer.max_epochs=50 backbone.recipe.batch=512 backbone.recipe.lr=0.4 \
    +trainer.benchmark=true "$@"
else
  python -m pytest tests/test_gpu.py
  python scripts/benchmark.py --device cuda --only head callback features pretraining
fi

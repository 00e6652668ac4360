#!/usr/bin/env bash
# Uses the active Python, which needs elmhead's dependencies, pytest and hypothesis; nothing is installed.
#   scripts/gpu.sh                    every GPU figure, in under 10 minutes
#   scripts/gpu.sh cifar [overrides]  just one run of full-width VGG16 on CIFAR-10
# CIFAR10 and CIFAR100 may name folders as data.path does. Set them where the download is slow or impossible.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "There is no CUDA device.")' || exit 1
cifar10="data.path=${CIFAR10:-null}" cifar100="data.path=${CIFAR100:-null}"
if [ "${1:-}" = cifar ]; then
  exec python train.py data=cifar10 "$cifar10" "${@:2}"
fi

failed=()
part() {  # its most seconds, then Python's arguments
  echo "==== ${*:2}"
  timeout --signal=KILL "$1" python "${@:2}" || failed+=("${*:2}")
}
part 110 scripts/paper.py cifar10 --no-baselines "$cifar10"
part 110 scripts/paper.py cifar100 --no-baselines "$cifar100"
part 80 -m pytest tests/test_gpu.py
part 75 scripts/benchmark.py --device cuda --only pretraining
part 40 scripts/benchmark.py --device cuda --only first
part 80 scripts/benchmark.py --device cuda --only features callback
part 90 scripts/paper.py cifar10 --no-baselines "$cifar10" backbone.recipe.cuda_graph=true +trainer.benchmark=true
for name in "${failed[@]}"; do
  echo "Failed or ran out of time: $name" >&2
done
[ ${#failed[@]} = 0 ]

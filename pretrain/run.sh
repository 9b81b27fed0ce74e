#!/usr/bin/env bash
# Pretrains with a recipe on every GPU of this machine, or on its CPU.
#   pretrain/run.sh pretrain/recipes/default.yaml --corpus PATH --out DIR [more flags]
set -euo pipefail
exec "$(dirname "$0")/launch.sh" pretrain --config "${1:?give a recipe from pretrain/recipes}" "${@:2}"

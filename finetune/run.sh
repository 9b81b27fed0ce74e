#!/usr/bin/env bash
# Fine-tunes on every GPU of this machine, or on its CPU, with any settings in finetune/TASK.yaml.
#   finetune/run.sh relation --model MODEL --train FILE --out DIR [more flags]
set -euo pipefail
here=$(dirname "$0")
task=${1:?give a task: classify, regress, relation, triples, nsp, ner, qa or correct}
exec "$here/../pretrain/launch.sh" finetune "$task" --config "$here/$task.yaml" "${@:2}"

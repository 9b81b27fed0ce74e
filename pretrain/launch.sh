#!/usr/bin/env bash
# Runs a stylebert command on one process for each GPU, or on PROCESSES processes.
set -euo pipefail
processes=${PROCESSES:-$(python -c 'import torch; print(torch.cuda.device_count())')}
if ((processes > 1)); then
  exec torchrun --standalone --nproc-per-node "$processes" -m stylebert "$@"
fi
exec python -m stylebert "$@"

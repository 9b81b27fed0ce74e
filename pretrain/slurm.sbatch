#!/usr/bin/env bash
# Pretrains on several machines, and goes back into the queue when its time runs out or it is pre-empted.
#   sbatch pretrain/slurm.sbatch --config pretrain/recipes/base.yaml --corpus PATH --out DIR
# DIR and the corpus must be on a file system that all the machines share.
#SBATCH --job-name=stylebert
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
set -uo pipefail

out_of_time() {
  # SIGTERM makes the run save and exit. The requeued job runs the same command, which resumes.
  scancel --signal=TERM "$SLURM_JOB_ID.0"
  wait "$step"
  scontrol requeue "$SLURM_JOB_ID"
  exit
}
trap out_of_time USR1

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# torchrun would kill the run 30 seconds after SIGTERM, whatever notice Slurm gives. torch 2.11 does not read this.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280
# Some versions of Slurm do not pass the job's CPUs on to its steps.
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" torchrun --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
  -m stylebert pretrain "$@" &
step=$!
wait "$step"

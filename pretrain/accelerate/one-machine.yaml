# accelerate launch --config_file pretrain/accelerate/one-machine.yaml --num_processes 8 -m stylebert pretrain ...
# With no GPU it starts CPU processes, which `accelerate launch --cpu` does not.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: "no"  # leaves the choice to --precision
use_cpu: false

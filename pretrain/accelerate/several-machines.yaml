# On each machine, with its own --machine_rank:
#   accelerate launch --config_file pretrain/accelerate/several-machines.yaml \
#     --main_process_ip FIRST_MACHINE --machine_rank 0 -m stylebert pretrain ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16  # over all machines
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # leaves the choice to --precision
use_cpu: false

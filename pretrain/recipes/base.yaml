# The default design at base size, for GPUs: 13B tokens. Its rates follow the rule in docs/recipe.md.
size: base
max_length: 512
batch_size: 256
micro_batch_size: 64
steps: 100000
save_every: 2000
eval_every: 2000

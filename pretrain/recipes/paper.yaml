# StyleBERT as in the paper: four channels, TextCNN, absolute positions and MacBERT masking.
# The optimiser, the schedule and the budget are those of BERT.
channels: [char, pinyin, wubi, chaizi]
sub_encoder: textcnn
masking: macbert
pair_task: sop
size: base
positions: absolute
mask_rate: 0.15
dropout: 0.1
max_length: 512
batch_size: 256
micro_batch_size: 32
steps: 1000000
optimizer: adamw
learning_rate: 1.0e-4
embedding_learning_rate: null
weight_decay: 0.01
schedule: linear
warmup: 0.01
save_every: 5000
eval_every: 5000

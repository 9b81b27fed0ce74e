# What `stylebert pretrain` does with no recipe: the quickest to learn of those measured. 7M tokens.
size: mini
channels: [char, pinyin, wubi, chaizi, bigrams]
positions: rotary
attention_start: matching
masking: char
mask_rate: 0.3
dropout: 0
max_length: 128
batch_size: 16
steps: 3400
epochs: 40
optimizer: muon
muon_momentum: 0.9
muon_iterations: 4
muon_learning_rate: 0.01
embedding_learning_rate: 5.0e-3
learning_rate: 5.0e-4
weight_decay: 0.05
schedule: trapezoid
warmup: 0.05

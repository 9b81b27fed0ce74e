# Single texts or pairs.
epochs: 2
batch_size: 32
learning_rate: 4.0e-5
max_length: 256

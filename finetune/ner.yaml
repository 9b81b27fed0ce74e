# One or two thousand sentences. Longer texts go through overlapping windows.
epochs: 6
batch_size: 16
learning_rate: 5.0e-5
max_length: 256
overlap: 64

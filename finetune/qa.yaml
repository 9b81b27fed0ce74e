# SQuAD-style questions.
epochs: 2
batch_size: 32
learning_rate: 3.0e-5
max_length: 512
overlap: 128

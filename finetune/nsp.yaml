# A BERT checkpoint's head already knows this task, so the rate is low.
epochs: 1
batch_size: 32
learning_rate: 2.0e-5
max_length: 128
pairs: sentences

# A few thousand rows. With tens of thousands, two or three epochs are enough.
epochs: 5
batch_size: 32
learning_rate: 5.0e-5
max_length: 256
entities: markers

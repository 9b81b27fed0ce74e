# Adapts bert-base-chinese to your own text and trains the new channels.
init: google-bert/bert-base-chinese
masking: wwm
max_length: 256
batch_size: 64
micro_batch_size: 32
epochs: 3

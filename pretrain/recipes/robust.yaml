# Teaches bert-base-chinese to read mistyped text as it reads clean text. Fine-tune the result with --typos 0.3.
init: google-bert/bert-base-chinese
speller: true
denoise_layers: 8
masking: char
mask_rate: 0.25
replace: {sound: 0.85, shape: 0.15}
dropout: 0
max_length: 128
batch_size: 8
steps: 80
learning_rate: 1.0e-4
embedding_learning_rate: 2.0e-4
channel_learning_rate: 3.0e-3
adam_beta2: 0.98
weight_decay: 0
schedule: trapezoid
warmup: 0.1

# BERT: characters only, masked one by one.
extends: paper.yaml
channels: [char]
masking: char
pair_task: nsp

# BERT-wwm: characters only, masked in whole words.
extends: bert.yaml
masking: wwm

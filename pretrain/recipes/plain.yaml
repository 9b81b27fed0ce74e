# The control of docs/recipe.md: the default without bigrams, matching heads and its tuning of Muon.
extends: default.yaml
channels: [char, pinyin, wubi, chaizi]
attention_start: local
muon_momentum: 0.95
muon_iterations: 5
weight_decay: 0.01

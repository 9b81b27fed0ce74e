# StyleBERT with the attention RNN.
extends: paper.yaml
sub_encoder: rnn

"""The fusion embedding, the encoder and its heads."""

"""The training loop, its optimisers and checkpoints, and the saving and loading of models."""

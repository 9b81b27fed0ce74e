"""The tokenizer class, the fusion embedding, the encoder and its heads: all that builds on transformers."""

# Importing transformers imports these modules, to register them, so it must come before any of them starts.
import transformers  # noqa: F401

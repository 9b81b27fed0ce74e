"""Spelling correction with no training: what the model expects, weighed against how alike two characters are."""

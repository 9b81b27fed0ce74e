"""Lexicons, readings, words and the tokenizer."""

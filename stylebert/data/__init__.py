"""Readers, the prepared corpus, packing and masking."""

"""Pretraining and the downstream tasks."""

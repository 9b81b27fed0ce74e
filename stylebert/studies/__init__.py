"""Ablation studies and their reports."""

"""The pretraining run, its data and its objectives."""

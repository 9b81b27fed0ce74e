"""The fine-tuning run, its data set and its defaults."""

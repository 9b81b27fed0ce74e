"""What a model is shown in place of the true text: masks, typos and similar words."""

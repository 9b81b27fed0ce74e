"""Using a trained model: prediction, evaluation and export."""

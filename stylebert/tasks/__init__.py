"""What a model can be trained or asked to do: a module for each task, and what they share."""

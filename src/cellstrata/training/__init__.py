"""Recipes, examples, augmentation and the training loop."""

"""Scores of a prediction against its truth."""

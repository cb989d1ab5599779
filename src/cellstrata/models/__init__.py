"""Model cards, the shipped weights and their runtime."""

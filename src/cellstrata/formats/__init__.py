"""A module per annotation format."""

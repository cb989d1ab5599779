"""A module for each format that `export` writes."""

"""Defaults and limits that the command line shows without importing the pipeline."""

BLOCK_SIZE = 1536
BLOCK_SIZE_RANGE = (128, 4096)

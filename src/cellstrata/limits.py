"""Defaults and limits that the command line shows without importing the pipeline."""

BLOCK_SIZE = 1536
BLOCK_SIZE_RANGE = (128, 4096)

MAX_SLIDE_SIDE_PX = 1_000_000
MAX_SLIDE_PIXELS = 200 * 10**9
MAX_SLIDE_SIDE_MM = 250
MAX_TEXT_BYTES = 10**9
MAX_VERTICES = 2_000_000
MAX_CROSSINGS = 10_000

"""From a slide to its objects, block by block."""

"""Pixels at a chosen pixel size, and the tissue mask."""

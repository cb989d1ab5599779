"""Overlays, legends and scale bars."""

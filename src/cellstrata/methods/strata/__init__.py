"""Strata: one light encoder, one decoder, and heads for foreground, geometry and type."""

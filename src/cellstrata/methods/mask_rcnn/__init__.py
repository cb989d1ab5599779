"""Mask R-CNN (He et al., 2017), set up for overlapping cervical cells."""

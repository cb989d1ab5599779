"""Cell R-CNN (Zhang et al., 2018): a detector and a semantic branch on one backbone."""

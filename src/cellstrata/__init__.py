"""Find nuclei in pathology images, on a CPU."""

"""Images with their labels: paired by name, with a role for every shape."""

"""A file for each command: its flags. None imports JAX until it is run."""

"""The commands and their flags. None imports JAX until it is run."""

"""The only two loops that play a game: one steps it from Python, and the other in JAX."""

"""The games that come with rlcli, written in JAX."""

"""Gymnasium's spaces, in the terms that an agent is built from."""

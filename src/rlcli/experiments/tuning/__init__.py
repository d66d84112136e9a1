"""Searching for an agent's settings with Optuna, and checking the result on fresh seeds."""

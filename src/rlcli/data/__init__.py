"""Logged episodes to learn from: a CSV file, or a Minari data set."""

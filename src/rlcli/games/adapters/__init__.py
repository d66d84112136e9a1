"""A file for each library of games."""

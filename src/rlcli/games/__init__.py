"""From a name, a class or a function to a game."""

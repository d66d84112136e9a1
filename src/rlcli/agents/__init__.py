"""The built-in agents, a folder each. They know shapes and rollouts, never a game."""

"""From a plan to a trained run: the loop, its callbacks, and the two engines."""

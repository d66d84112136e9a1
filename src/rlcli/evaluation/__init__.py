"""A trained policy, and one batched way to play episodes with it."""

"""Typer commands and Rich views. A command imports JAX only once it runs."""

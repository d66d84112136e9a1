"""This machine and this process. Every private name of a dependency is here, and optional."""

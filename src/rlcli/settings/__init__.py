"""Validated settings. One definition gives each its flag, help, TOML key and reference entry."""

"""Soft actor-critic, and TQC."""

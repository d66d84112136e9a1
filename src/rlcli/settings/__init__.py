"""Validated settings. One definition gives each its flag, help, TOML key and reference entry.

The names exported here are public, for the settings of an agent of your own.
"""

from rlcli.settings.common import Settings
from rlcli.settings.fields import Count, Fraction, Positive, Real, setting
from rlcli.settings.network import Widths
from rlcli.settings.policy import PolicySettings
from rlcli.settings.replay import ReplaySettings

__all__ = [
    "Count",
    "Fraction",
    "PolicySettings",
    "Positive",
    "Real",
    "ReplaySettings",
    "Settings",
    "Widths",
    "setting",
]

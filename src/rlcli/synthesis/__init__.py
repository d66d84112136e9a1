"""Logic synthesis: the agent orders ABC's transformations of a circuit.

It is plugged in as a user's game would be, as `rlcli.synthesis:Synthesis`.
"""

from rlcli.synthesis.game import Synthesis

__all__ = ["Synthesis"]

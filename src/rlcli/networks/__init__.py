"""Flax modules for agents, ours and yours. Every name here is public."""

from rlcli.networks.actor_critic import ActorCritic
from rlcli.networks.q_network import QNetwork
from rlcli.networks.torso import Torso
from rlcli.networks.twin_critics import ActorWithCritics

__all__ = ["ActorCritic", "ActorWithCritics", "QNetwork", "Torso"]

"""Flax modules for agents, ours and yours. Every name here is public."""

from rlcli.networks.actor_critic import ActorCritic
from rlcli.networks.q_networks import ActorWithCritics, QNetwork
from rlcli.networks.torso import Torso

__all__ = ["ActorCritic", "ActorWithCritics", "QNetwork", "Torso"]

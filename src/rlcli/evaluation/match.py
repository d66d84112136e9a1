"""A policy against an opponent, in a game for several. The policy takes the sides in turn."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlcli import rl
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.games.batch import TestEnvs
from rlcli.games.game import Game
from rlcli.rollout.episodes import Episode
from rlcli.spaces.masks import without_mask
from rlcli.spaces.players import player_of


class Opponent(NamedTuple):
    """It plays all the sides but one."""

    name: str
    actor: Any
    mode: EvalMode
    weights: Any


class Match:
    """Two actors as one, whose weights are a pair. An episode's seed tells the first one's side."""

    def __init__(self, ours: Any, opponent: Opponent, game: Game, *, masked: bool) -> None:
        assert game.players
        self.ours_sees: Callable[[Any], Any] = (lambda whole: whole) if masked else without_mask
        self.ours, self.theirs, self.their_mode = ours, opponent.actor, opponent.mode
        self.sides, self.count = np.array(game.sides, np.uint32), max(game.sides) + 1
        self.return_names = np.array(game.players.return_names)
        self.is_traced = isinstance(ours, Actor) and isinstance(self.theirs, Actor)
        self.decide = jax.jit(self._decide_traced, static_argnames="mode")

    def seated(self, seeds: Sequence[int]) -> list[int]:
        """Return the nearest seeds that give the sides in turn."""
        return [seed - seed % self.count + n % self.count for n, seed in enumerate(seeds)]

    def scored(self, episode: Episode, number: int) -> Episode:
        """Return an episode with the return of our side as its score, and the lead on the rest."""
        is_ours = self.sides == number % self.count
        ours, theirs = (
            fmean(episode.metrics[name] or 0 for name in self.return_names[which])
            for which in (is_ours, ~is_ours)
        )
        return episode._replace(score=ours, lead=ours - theirs)

    def initial_carry(self, rows: int) -> rl.Carry:
        return self.ours.initial_carry(rows), self.theirs.initial_carry(rows)

    def on_host(self, weights: Any, mode: EvalMode, envs: TestEnvs) -> Callable[..., rl.Decision]:
        """Return `decide`. A user's function, which has a batch of one, is asked only at turn."""
        both = (
            self.ours.on_host(weights[0], mode, envs),
            self.theirs.on_host(weights[1], self.their_mode, envs),
        )

        def decide(observation: rl.Observation, carry: Any, seeds: Any, steps: Any) -> rl.Decision:
            is_ours = self.sides[player_of(observation)] == seeds % self.count
            asked = {
                which: both[which](
                    observation if which else self.ours_sees(observation),
                    carry[which],
                    seeds,
                    steps,
                )
                for which in np.unique(1 - is_ours).tolist()
            }
            carry = tuple(asked[n].carry if n in asked else carry[n] for n in (0, 1))
            return _chosen(np, is_ours, asked[min(asked)], asked[max(asked)], carry)

        return decide

    def _decide_traced(
        self, weights: Any, observation: Any, carry: Any, seeds: Any, steps: Any, mode: EvalMode
    ) -> rl.Decision:
        ours = self.ours.decide_traced(
            weights[0], self.ours_sees(observation), carry[0], seeds, steps, mode
        )
        theirs = self.theirs.decide_traced(
            weights[1], observation, carry[1], seeds, steps, self.their_mode
        )
        is_ours = jnp.asarray(self.sides)[player_of(observation)] == seeds % self.count
        return _chosen(jnp, is_ours, ours, theirs, (ours.carry, theirs.carry))


def tally(episodes: Sequence[Episode]) -> dict[str, int]:
    """Count the games in which our side's return was above, level with and below the others'."""
    signs = [np.sign(episode.lead or 0) for episode in episodes]
    return {"wins": signs.count(1), "draws": signs.count(0), "losses": signs.count(-1)}


def _chosen(xp: Any, is_ours: Any, ours: Any, theirs: Any, carry: rl.Carry) -> rl.Decision:
    parts = zip(ours[:3], theirs[:3], strict=True)
    action, scores, value = (
        xp.where(is_ours.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in parts
    )
    return rl.Decision(action, scores, value, carry)

"""Playing a batch of episodes of a JAX game as one compiled program."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.utils import seeding
from jaxtyping import Array, Bool, Float, UInt32

from rlcli import rl
from rlcli.errors import UserError
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.episodes import Endings, Episode
from rlcli.games.compiled.adapter import CompiledGame
from rlcli.games.compiled.env import key_seed
from rlcli.games.compiled.episode import EpisodeState, where
from rlcli.games.game import Game

# A batch always has this many episodes, so that none depends on how many are asked for.
CPU_ROWS, ACCELERATOR_ROWS = 8, 256


class _Playing(NamedTuple):
    episodes: EpisodeState
    carry: rl.Carry
    rounding: Float[Array, "row"]  # what each score has lost to 32 bits


class CompiledPlayer:
    """Plays the episodes that the game's Gymnasium environment gives for the same seeds."""

    def __init__(self, actor: Actor, mode: EvalMode, game: Game) -> None:
        assert game.compiled
        self.actor, self.mode, self.game, self.compiled = actor, mode, game, game.compiled
        self.rows = CPU_ROWS if jax.default_backend() == "cpu" else ACCELERATOR_ROWS
        self._play = jax.jit(self._play_batch)

    def play(self, weights: rl.Weights, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        """Play an episode for each of at most `rows` seeds."""
        game_seeds = [key_seed(seeding.np_random(seed)[0]) for seed in seeds]
        both = (np.resize(np.array(each, np.uint32), self.rows) for each in (game_seeds, seeds))
        max_steps = min(max_steps, self.compiled.max_steps or max_steps)
        endings, rounding, faults = jax.device_get(self._play(weights, *both, np.int32(max_steps)))
        if faults.any():
            raise UserError(
                f"{self.game.name} went wrong at step {faults.max()} of an evaluation episode: "
                "its reward or observation is not finite, or outside its space."
            )
        endings = endings._replace(score=endings.score.astype(float) + rounding)
        return [endings.episode(row, self.game.metric_names) for row in range(len(seeds))]

    def _play_batch(
        self,
        weights: rl.Weights,
        game_seeds: UInt32[Array, "row"],
        seeds: UInt32[Array, "row"],
        max_steps: Array,
    ) -> tuple[Endings, Array, Array]:
        """Return the episodes, their rounding, and the step at which each went wrong, or 0."""
        game: CompiledGame = self.compiled._replace(max_steps=max_steps)

        @jax.vmap
        def is_sound(episode: EpisodeState) -> Bool[Array, ""]:
            return jnp.isfinite(episode.score) & game.fits(game.observation(episode))

        def go_on(episodes: EpisodeState) -> Bool[Array, "row"]:
            return is_sound(episodes) & ~(episodes.terminated | episodes.truncated)

        def step(both: tuple[_Playing, Array]) -> tuple[_Playing, Any]:
            (before, carry, rounding), going = both
            observation = jax.vmap(game.observation)(before)
            decision = self.actor.decide_traced(
                weights, observation, carry, seeds, before.length, self.mode
            )
            after = jax.vmap(game.step)(before, decision.action)
            added = after.score - before.score  # Knuth's two-sum finds what that sum lost
            rounding += (before.score - (after.score - added)) + (after.reward - added)
            playing = where(going, _Playing(after, decision.carry, rounding), both[0])
            return playing, go_on(playing.episodes)

        first = jax.vmap(lambda seed: game.reset(jax.random.key(seed)))(game_seeds)
        start = _Playing(first, self.actor.agent.initial_carry(self.rows), jnp.zeros(self.rows))
        (last, _, rounding), _ = jax.lax.while_loop(
            lambda x: x[1].any(), step, (start, go_on(first))
        )
        faults = jnp.where(is_sound(last), 0, jnp.maximum(last.length, 1))
        return Endings.of(game, last), rounding, faults

"""Playing a batch of episodes of a JAX game in compiled code."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.utils import seeding
from jaxtyping import Array, Bool, Float, Int, UInt32

from rlcli import rl
from rlcli.errors import UserError
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.episodes import Endings, Episode
from rlcli.games.compiled.env import key_seed
from rlcli.games.compiled.episode import EpisodeState, where
from rlcli.games.game import Game

# A batch always has this many episodes, so that none depends on how many are asked for.
CPU_ROWS, ACCELERATOR_ROWS = 8, 256
CALL_STEPS = 512  # at most, so that a long episode can be stopped


class _Batch(NamedTuple):
    episodes: EpisodeState
    carry: rl.Carry
    going: Bool[Array, "row"]


class _Progress(NamedTuple):
    """What a call played. `faults` has the step at which each episode went wrong, or 0."""

    rewards: Float[Array, "step row"]
    endings: Endings
    faults: Int[Array, "row"]


class CompiledPlayer:
    """Plays the episodes that the game's Gymnasium environment gives for the same seeds."""

    def __init__(self, actor: Actor, mode: EvalMode, game: Game) -> None:
        assert game.compiled
        self.actor, self.mode, self.game, self.compiled = actor, mode, game, game.compiled
        self.rows = CPU_ROWS if jax.default_backend() == "cpu" else ACCELERATOR_ROWS
        self.begin, self.advance = jax.jit(self._begin, keep_unused=True), jax.jit(self._advance)

    def play(
        self, weights: rl.Weights, numbered: Sequence[tuple[int, int]], max_steps: int
    ) -> Iterator[tuple[int, Episode] | None]:
        """Yield a numbered episode for each of at most `rows` seeds, and None between calls."""
        yield None
        seeds = np.resize(np.array([seed for _, seed in numbered], np.uint32), self.rows)
        game_seeds = np.array([key_seed(seeding.np_random(int(seed))[0]) for seed in seeds])
        limit = np.int32(min(max_steps, self.compiled.max_steps or max_steps))
        batch, scores = self.begin(weights, game_seeds), np.zeros(self.rows)
        while True:
            batch, progress = self.advance(weights, batch, seeds, limit)
            rewards, endings, faults = jax.device_get(progress)
            if faults.any():
                raise UserError(
                    f"{self.game.name} went wrong at step {faults.max()} of an evaluation episode: "
                    "its reward or observation is not finite, or outside its space."
                )
            # In order and in 64 bits, which gives the very score that `display` adds up.
            scores = np.vstack([scores, rewards]).cumsum(0)[-1]
            if endings.length.all():
                break
            yield None
        for row, (number, _) in enumerate(numbered):
            yield number, endings._replace(score=scores).episode(row, self.game.metric_names)

    def _begin(self, weights: rl.Weights, game_seeds: UInt32[Array, "row"]) -> _Batch:
        """Reset the episodes, on the device of `weights` and with no weak types.

        The batch is then like those that `advance` returns, which is compiled only once.
        """
        episodes = jax.vmap(lambda seed: self.compiled.reset(jax.random.key(seed)))(game_seeds)
        batch = _Batch(episodes, self.actor.agent.initial_carry(self.rows), self._going(episodes))
        return jax.tree.map(lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x, batch)

    def _advance(
        self, weights: rl.Weights, batch: _Batch, seeds: UInt32[Array, "row"], max_steps: Array
    ) -> tuple[_Batch, _Progress]:
        """Play until all have ended, or for `CALL_STEPS`. One that has ended stays as it is."""
        game = self.compiled._replace(max_steps=max_steps)

        def step(loop: tuple[Array, _Batch, Array]) -> tuple[Array, _Batch, Array]:
            index, before, rewards = loop
            observation = jax.vmap(game.observation)(before.episodes)
            decision = self.actor.decide_traced(
                weights, observation, before.carry, seeds, before.episodes.length, self.mode
            )
            episodes = jax.vmap(game.step)(before.episodes, decision.action)
            after = _Batch(episodes, decision.carry, self._going(episodes))
            rewards = rewards.at[index].set(jnp.where(before.going, episodes.reward, 0))
            return index + 1, where(before.going, after, before), rewards

        start = jnp.int32(0), batch, jnp.zeros((CALL_STEPS, self.rows), jnp.float32)
        _, batch, rewards = jax.lax.while_loop(
            lambda loop: (loop[0] < CALL_STEPS) & loop[1].going.any(), step, start
        )
        last = batch.episodes
        faults = jnp.where(jax.vmap(self._is_sound)(last), 0, jnp.maximum(last.length, 1))
        return batch, _Progress(rewards, Endings.of(game, last), faults)

    def _is_sound(self, episode: EpisodeState) -> Bool[Array, ""]:
        return jnp.isfinite(episode.score) & self.compiled.fits(self.compiled.observation(episode))

    def _going(self, episodes: EpisodeState) -> Bool[Array, "row"]:
        return jax.vmap(self._is_sound)(episodes) & ~(episodes.terminated | episodes.truncated)

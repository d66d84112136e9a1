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
from rlcli.evaluation.host import Moment
from rlcli.games.game import Game
from rlcli.games.jax_game import EpisodeState, key_seed, where
from rlcli.rollout.episodes import Endings, Episode

# A batch always has this many episodes, so that none depends on how many are asked for.
CPU_ROWS, ACCELERATOR_ROWS = 8, 256
CALL_STEPS = 512  # at most, so that a long episode can be stopped


class _Batch(NamedTuple):
    episodes: EpisodeState
    decision: rl.Decision  # the last one
    going: Bool[Array, "row"]


class _Progress(NamedTuple):
    """What a call played. `faults` has the step at which each episode went wrong, or 0."""

    rewards: Float[Array, "step row"]
    endings: Endings
    faults: Int[Array, "row"]


class CompiledPlayer:
    """Plays the episodes that the game's Gymnasium environment gives for the same seeds.

    Floats may round differently there, so `display` too runs this program, a step at a time.
    """

    def __init__(
        self, actor: Actor, mode: EvalMode, game: Game, platform: str | None = None
    ) -> None:
        assert game.compiled
        self.actor, self.mode, self.game, self.compiled = actor, mode, game, game.compiled
        self.rows = CPU_ROWS if (platform or jax.default_backend()) == "cpu" else ACCELERATOR_ROWS
        self.begin, self.advance = jax.jit(self._begin, keep_unused=True), jax.jit(self._advance)

    def play(
        self, weights: rl.Weights, numbered: Sequence[tuple[int, int]], max_steps: int
    ) -> Iterator[tuple[int, Episode] | None]:
        """Yield a numbered episode for each of at most `rows` seeds, and None between calls."""
        yield None
        numbers, seeds = zip(*numbered, strict=True)
        for _, endings in self._calls(weights, seeds, max_steps, CALL_STEPS):
            yield None
            if endings.length.all():
                for row, number in enumerate(numbers):
                    yield number, endings.episode(row, self.game.metric_names)

    def moments(
        self, weights: rl.Weights, number: int, seed: int, max_steps: int
    ) -> Iterator[tuple[Moment, EpisodeState]]:
        """Yield each step of one episode, with the state that it led to."""
        for batch, endings in self._calls(weights, [seed], max_steps, call_steps=1):
            state, decision = rl.take(jax.device_get((batch.episodes, batch.decision)), 0)
            episode = endings.episode(0, self.game.metric_names)._replace(length=int(state.length))
            over = bool(endings.length[0])
            yield Moment(number, decision, float(state.reward), episode, over, {}), state

    def _calls(
        self, weights: rl.Weights, seeds: Sequence[int], max_steps: int, call_steps: int
    ) -> Iterator[tuple[_Batch, Endings]]:
        """Yield the batch after each call of `call_steps`, until all its episodes have ended."""
        game_seeds = [key_seed(seeding.np_random(seed)[0]) for seed in seeds]
        own, of_game = (np.resize(np.array(x, np.uint32), self.rows) for x in (seeds, game_seeds))
        limits = np.array([min(max_steps, self.compiled.max_steps or max_steps), call_steps], "i4")
        batch, scores = self.begin(weights, of_game), np.zeros(self.rows)
        while True:
            batch, progress = self.advance(weights, batch, own, limits)
            rewards, endings, faults = jax.device_get(progress)
            if faults.any():
                raise UserError(
                    f"{self.game.name} went wrong at step {faults.max()} of an evaluation episode: "
                    "its reward or observation is not finite, or outside its space."
                )
            # In order and in 64 bits, as a loop over the Gymnasium environment adds them up.
            scores = np.vstack([scores, rewards[:call_steps]]).cumsum(0)[-1]
            yield batch, endings._replace(score=scores)
            if endings.length.all():
                return

    def _begin(self, weights: rl.Weights, seeds: UInt32[Array, "row"]) -> _Batch:
        """Reset the episodes, on the device of `weights` and with no weak types.

        The batch is then like those that `advance` returns, which is compiled only once.
        """
        episodes = jax.vmap(lambda seed: self.compiled.reset(jax.random.key(seed)))(seeds)
        carry = self.actor.agent.initial_carry(self.rows)
        episodes, carry = jax.tree.map(
            lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x, (episodes, carry)
        )
        shapes = jax.eval_shape(self._decide, weights, episodes, carry, seeds)
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        return _Batch(episodes, blank._replace(carry=carry), self._going(episodes))

    def _advance(
        self, weights: rl.Weights, batch: _Batch, seeds: UInt32[Array, "row"], limits: Array
    ) -> tuple[_Batch, _Progress]:
        """Play until all have ended, or for a call's steps. One that has ended stays as it is."""
        max_steps, call_steps = limits
        game = self.compiled._replace(max_steps=max_steps)

        def step(loop: tuple[Array, _Batch, Array]) -> tuple[Array, _Batch, Array]:
            index, before, rewards = loop
            decision = self._decide(weights, before.episodes, before.decision.carry, seeds)
            episodes = jax.vmap(game.step)(before.episodes, decision.action)
            after = _Batch(episodes, decision, self._going(episodes))
            rewards = rewards.at[index].set(jnp.where(before.going, episodes.reward, 0))
            return index + 1, where(before.going, after, before), rewards

        start = jnp.int32(0), batch, jnp.zeros((CALL_STEPS, self.rows), jnp.float32)
        _, batch, rewards = jax.lax.while_loop(
            lambda loop: (loop[0] < call_steps) & loop[1].going.any(), step, start
        )
        last = batch.episodes
        faults = jnp.where(jax.vmap(self._is_sound)(last), 0, jnp.maximum(last.length, 1))
        return batch, _Progress(rewards, Endings.of(game, last), faults)

    def _decide(
        self, weights: rl.Weights, episodes: EpisodeState, carry: rl.Carry, seeds: Array
    ) -> rl.Decision:
        seen = jax.vmap(self.compiled.observation)(episodes)
        return self.actor.decide(weights, seen, carry, seeds, episodes.length, mode=self.mode)

    def _is_sound(self, episode: EpisodeState) -> Bool[Array, ""]:
        return jnp.isfinite(episode.score) & self.compiled.fits(self.compiled.observation(episode))

    def _going(self, episodes: EpisodeState) -> Bool[Array, "row"]:
        return jax.vmap(self._is_sound)(episodes) & ~(episodes.terminated | episodes.truncated)

"""The loop that plays a JAX game in compiled code: for training and evaluation alike."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.utils import seeding
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from rlcli import rl
from rlcli.errors import UserError
from rlcli.games.compiled import CompiledEnvs
from rlcli.games.goals import JaxRules
from rlcli.games.jax_game import EpisodeState, JaxPlayersGame, key_seed, where
from rlcli.rollout.episodes import Episode
from rlcli.system.devices import compiler_options

CALL_STEPS = 512  # of evaluation at most, so that a long episode can be stopped


class Endings(NamedTuple):
    """Episodes as they stood after a step. One that went on has a `length` of 0."""

    length: Int[Array, "*time env"]
    score: Float[Array, "*time env"]
    truncated: Bool[Array, "*time env"]
    metrics: list[Float[Array, "*time env"]]

    @classmethod
    def of(cls, envs: CompiledEnvs, episodes: EpisodeState) -> Self:
        length = jnp.where(episodes.terminated | episodes.truncated, episodes.length, 0)
        return cls(length, episodes.score, episodes.truncated, envs.metrics(episodes))

    def episode(self, index: int, metric_names: Sequence[str]) -> Episode:
        metrics = zip(metric_names, (metric[index] for metric in self.metrics), strict=True)
        return Episode.of(self.score[index], self.length[index], self.truncated[index], metrics)


class UnderWay(NamedTuple):
    """The episodes of training that have not ended."""

    episodes: EpisodeState
    carry: rl.Carry
    action_key: PRNGKeyArray


class Collected(NamedTuple):
    rollout: rl.Rollout
    endings: Endings
    values: Float[Array, "time env"]  # of each state, by the agent
    is_sound: Bool[Array, "time env"]  # whether the step's observations fit their spaces


def step(
    envs: CompiledEnvs, episodes: EpisodeState, carry: rl.Carry, decide: Callable[..., rl.Decision]
) -> tuple[EpisodeState, rl.Decision, rl.Rollout]:
    """Take a step in each environment. Return where it led, the decision, and a rollout's row."""
    observation = envs.observation(episodes)
    decision = decide(observation, carry)
    after = envs.step(episodes, decision.action)
    row = rl.Rollout(
        observation=observation,
        action=decision.action,
        reward=after.reward,
        terminated=after.terminated,
        truncated=after.truncated,
        discount=(~after.terminated).astype(jnp.float32),
        next_observation=envs.observation(after),
        carry=carry,
        extras=decision.extras,
    )
    return after, decision, row


def collect(
    envs: CompiledEnvs,
    now: UnderWay,
    first_carry: rl.Carry,
    decide: Callable[[rl.Observation, rl.Carry, Array], rl.Decision],
    steps: Int[Array, "time"],
) -> tuple[UnderWay, Collected]:
    """Play a rollout. `decide` is told the run's step, which `steps` has for each of its own."""

    def play(now: UnderWay, at: Array) -> tuple[UnderWay, Collected]:
        after, decision, row = step(
            envs, now.episodes, now.carry, lambda x, carry: decide(x, carry, at)
        )
        if isinstance(goals := envs.spec.goals, JaxRules):
            row = goals.with_states(row, after.state)
        if isinstance(envs.rules, JaxPlayersGame):
            row = row._replace(moves=jax.vmap(envs.rules.move)(after))
        is_sound = envs.is_sound(now.episodes) & envs.is_sound(after)
        episodes = jax.lax.cond(
            row.done.any(), lambda: where(row.done, envs.reset(after.key), after), lambda: after
        )
        now = now._replace(episodes=episodes, carry=where(row.done, first_carry, decision.carry))
        return now, Collected(row, Endings.of(envs, after), decision.value, is_sound)

    return jax.lax.scan(play, now, steps)


class Batch(NamedTuple):
    """Episodes of evaluation, with the last decision in each."""

    episodes: EpisodeState
    decision: rl.Decision
    going: Bool[Array, "row"]


class Player:
    """Plays `rows` whole episodes at a time: those that the game's Gymnasium environment gives.

    Floats may round differently there, so `display` too runs this program, a step at a time.
    `decide` takes the weights, the observations and carries, and each row's seed and step.
    """

    def __init__(
        self,
        name: str,
        envs: CompiledEnvs,
        decide: Any,
        first_carry: Callable[[int], Any],
        rows: int,
    ) -> None:
        self.name, self.envs, self.decide = name, envs, decide
        self.first_carry, self.rows = first_carry, rows
        quickly = compiler_options(runs_once=True)
        self.begin = jax.jit(self._begin, keep_unused=True, compiler_options=quickly)
        self.advance = jax.jit(self._advance)

    def play(
        self,
        weights: rl.Weights,
        seeds: Sequence[int],
        max_steps: int,
        stepwise: bool = False,
    ) -> Iterator[tuple[Batch, Endings]]:
        """Yield the batch after each call, or `stepwise`, until all its episodes have ended."""
        call_steps = 1 if stepwise else CALL_STEPS
        game_seeds = [key_seed(seeding.np_random(seed)[0]) for seed in seeds]
        own, of_game = (np.resize(np.array(x, np.uint32), self.rows) for x in (seeds, game_seeds))
        limits = np.array([min(max_steps, self.envs.max_steps or max_steps), call_steps], "i4")
        batch, scores = self.begin(weights, of_game), np.zeros(self.rows)
        while True:
            batch, progress = self.advance(weights, batch, own, limits)
            rewards, endings, faults = jax.device_get(progress)
            if faults.any():
                raise UserError(
                    f"{self.name} went wrong at step {faults.max()} of an evaluation episode: "
                    "its reward or observation is not finite, or outside its space."
                )
            # In order and in 64 bits, as a loop over the Gymnasium environment adds them up.
            scores = np.vstack([scores, rewards[:call_steps]]).cumsum(0)[-1]
            yield batch, endings._replace(score=scores)
            if endings.length.all():
                return

    def _begin(self, weights: rl.Weights, seeds: UInt32[Array, "row"]) -> Batch:
        """Reset the episodes, on the device of `weights` and with no weak types.

        The batch is then like those that `advance` returns, which is compiled only once.
        """
        episodes, carry = jax.tree.map(
            lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x,
            (self.envs.reset(jax.vmap(jax.random.key)(seeds)), self.first_carry(self.rows)),
        )
        seen = self.envs.observation(episodes)
        shapes = jax.eval_shape(self.decide, weights, seen, carry, seeds, episodes.length)
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        return Batch(episodes, blank._replace(carry=carry), self._going(episodes))

    def _advance(
        self, weights: rl.Weights, batch: Batch, seeds: UInt32[Array, "row"], limits: Array
    ) -> tuple[Batch, tuple[Float[Array, "step row"], Endings, Int[Array, "row"]]]:
        """Play until all have ended, or for a call's steps. One that has ended stays as it is.

        Return too the rewards, the endings, and the step at which each went wrong, or 0.
        """
        max_steps, call_steps = limits
        envs = self.envs._replace(max_steps=max_steps)

        def play(loop: tuple[Array, Batch, Array]) -> tuple[Array, Batch, Array]:
            index, (before, last, going), rewards = loop
            episodes, decision, row = step(
                envs, before, last.carry, lambda *x: self.decide(weights, *x, seeds, before.length)
            )
            after = Batch(episodes, decision, self._going(episodes))
            rewards = rewards.at[index].set(jnp.where(going, row.reward, 0))
            return index + 1, where(going, after, loop[1]), rewards

        start = jnp.int32(0), batch, jnp.zeros((CALL_STEPS, self.rows), jnp.float32)
        _, batch, rewards = jax.lax.while_loop(
            lambda loop: (loop[0] < call_steps) & loop[1].going.any(), play, start
        )
        last = batch.episodes
        faults = jnp.where(self._is_sound(last), 0, jnp.maximum(last.length, 1))
        return batch, (rewards, Endings.of(envs, last), faults)

    def _is_sound(self, episodes: EpisodeState) -> Bool[Array, "row"]:
        return jnp.isfinite(episodes.score) & self.envs.is_sound(episodes)

    def _going(self, episodes: EpisodeState) -> Bool[Array, "row"]:
        return self._is_sound(episodes) & ~(episodes.terminated | episodes.truncated)

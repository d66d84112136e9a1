"""Validation's episodes on a JAX game, played side by side in one program."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rlcli.rl.agent import Memory, Weights
from rlcli.errors import UserError
from rlcli.games.compiled.adapter import Compiled
from rlcli.games.compiled.episode import EpisodeState
from rlcli.training.compiled_collector import Endings
from rlcli.evaluation.episodes import Episode
from rlcli.evaluation.policy import Policy


class CompiledEvaluator:
    def __init__(self, game: Compiled, policy: Policy) -> None:
        self.game, self.agent, self.manner = game, policy.agent, policy.manner
        self._play = jax.jit(self._play_all, static_argnums=2)

    def episodes(self, policy: Policy, seeds: Sequence[int], max_steps: int) -> Iterator[Episode]:
        endings, faults = jax.device_get(
            self._play(policy.weights, np.array(seeds, "u4"), max_steps)
        )
        if faults.any():
            raise UserError(
                f"{policy.game.name} went wrong at step {faults.max()} of a validation episode: "
                "its reward or observation is not finite, or outside its space."
            )
        return map(partial(endings.episode, names=policy.game.metric_names), range(len(seeds)))

    def close(self) -> None:
        """It holds no environments."""

    def _play_all(self, weights: Weights, seeds: Array, max_steps: int) -> tuple[Endings, Array]:
        """Beside each episode, the step at which the game went wrong, or 0."""
        game = self.game._replace(max_steps=min(max_steps, self.game.max_steps or max_steps))

        def is_sound(playing: EpisodeState) -> Array:
            return jnp.isfinite(playing.score) & game.fits(game.observation(playing))

        def episode(seed: Array) -> EpisodeState:
            key, action_key = jax.random.split(jax.random.key(seed))

            def step(both: tuple[EpisodeState, Memory]) -> tuple[EpisodeState, Memory]:
                playing, memory = both
                seen, own_key = (
                    game.observation(playing),
                    jax.random.fold_in(action_key, playing.length),
                )
                decision = self.agent.act(weights, memory, seen, own_key, *self.manner)
                return game.advance(playing, decision.action), decision.memory

            def goes_on(both: tuple[EpisodeState, Any]) -> Array:
                return is_sound(both[0]) & ~(both[0].terminated | both[0].truncated)

            start = game.begin(key), self.agent.blank_memory()
            return jax.lax.while_loop(goes_on, step, start)[0]

        ends = jax.vmap(episode)(seeds)
        faults = jnp.where(jax.vmap(is_sound)(ends), 0, jnp.maximum(ends.length, 1))
        return Endings.of(game, ends), faults

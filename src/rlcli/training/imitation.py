"""`--init-from` a cloned policy: the new agent's own actor is fitted to what the clone does.

The two differ in their networks, so no weights could be copied.
"""

from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.evaluation import Evaluation
from rlcli.rl.normalisers import Moments
from rlcli.rollout.seeds import Stream

PLAYED_STEPS, EPSILON = 8_000, 0.05  # random actions show it the states beside the clone's path
UPDATES, BATCH_SIZE, LEARNING_RATE = 3_000, 128, 3e-3
STD, SMOOTHING = 0.1, 0.05  # how much the new policy explores: in half-ranges; of its probability
FOR_EVER = 1e12  # observations, after which no more move their statistics


def imitating(clone: Evaluation, agent: AgentAdapter, seed: int) -> rl.Weights:
    """Let the clone play, and return first weights with which the agent acts as it does."""
    policy = clone.policy
    policy.mode = EvalMode(EPSILON)
    clone = clone._replace(seeds=Stream.IMITATION.seeds(seed, PLAYED_STEPS))
    with closing(clone.scenes(for_screen=False)) as scenes:
        inputs = [scene.inputs[0] for scene in islice(scenes, PLAYED_STEPS) if scene.inputs]
    seen = jax.tree.map(lambda *rows: np.concatenate(rows), *inputs)
    zeros = np.zeros(len(inputs), np.uint32)
    actions = policy.actor.decide(policy.weights, seen, (), zeros, zeros, mode=EvalMode()).action
    return jax.jit(partial(_fitted, agent))(jax.random.key(seed), seen, actions)


def _fitted(agent: AgentAdapter, key: Any, seen: rl.Observation, actions: Any) -> rl.Weights:
    weights = agent.init(agent.hyperparameters, key, None).weights
    normaliser = weights.normaliser.update_observations(jax.tree.map(lambda x: x[None], seen))
    inputs = jax.tree.map(
        lambda moments: moments._replace(seen=jnp.float32(FOR_EVER)),
        normaliser.inputs,
        is_leaf=lambda x: isinstance(x, Moments),
    )
    weights = weights._replace(normaliser=normaliser.replace(inputs=inputs))
    optimiser = optax.adam(optax.linear_schedule(LEARNING_RATE, 0, UPDATES))

    def loss(params: Any, key: Any) -> Any:
        rows = jax.random.randint(key, (BATCH_SIZE,), 0, len(actions))
        keys, carry = jax.random.split(key, BATCH_SIZE), agent.initial_carry(BATCH_SIZE)
        drawn, scores, *_ = agent.agent.act(
            weights.with_params(params), rl.take(seen, rows), carry, keys, epsilon=0, sample=True
        )
        if agent.spec.actions.continuous:
            std = jnp.sqrt(((drawn - jax.lax.stop_gradient(scores)) ** 2).mean() + 1e-8)
            return ((scores - actions[rows]) ** 2).mean() + (std - STD) ** 2
        places = agent.spec.actions.positions(actions[rows]).reshape(BATCH_SIZE, -1)  # type: ignore[union-attr]
        wanted = optax.smooth_labels(jax.nn.one_hot(places, scores.shape[-1]), SMOOTHING).sum(1)
        return -(wanted * jnp.log(scores + 1e-8)).sum(axis=-1).mean()

    def update(state: Any, key: Any) -> tuple[Any, None]:
        step, moved = optimiser.update(jax.grad(loss)(state[0], key), state[1])
        return (optax.apply_updates(state[0], step), moved), None

    start = weights.params, optimiser.init(weights.params)
    (params, _), _ = jax.lax.scan(update, start, jax.random.split(key, UPDATES))
    return weights.with_params(params)

"""Gradient steps, and the loops that take many of them from one rollout."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, ScalarLike

from rlcli.rl.agent import Figures, Rollout, State
from rlcli.rl.weights import Params, Weights

Loss = tuple[Float[Array, ""], Weights, Figures]  # the weights are those from `forward_train`


def track_rewards(state: State, rollout: Rollout, gamma: ScalarLike) -> State:
    """Add a rollout's rewards to the statistics of a state's normaliser."""
    weights = state.weights
    normaliser = weights.normaliser.update_rewards(
        rollout.reward, rollout.done, gamma, rollout.valid
    )
    return state._replace(weights=weights._replace(normaliser=normaliser))


def track_observations(state: State, rollout: Rollout) -> State:
    """Add a rollout's observations to the statistics of a state's normaliser.

    An on-policy agent does so last, so that learning sees the inputs that acting saw.
    """
    normaliser = state.weights.normaliser.update_observations(rollout.observation, rollout.valid)
    return state._replace(weights=state.weights._replace(normaliser=normaliser))


def gradient_step(
    state: State,
    loss: Callable[[Weights], Loss],
    optimiser: optax.GradientTransformation,
    learning_rate: ScalarLike,
    *,
    stale_params: Params | None = None,
    part: str | None = None,
    valid: Bool[Array, "*batch"] | None = None,
) -> tuple[State, Figures]:
    """Take one step down the gradient of `loss`, in a state with `weights` and `optimiser_state`.

    The gradient is taken at the current parameters, or at `stale_params`. The loss's figures come
    back with `loss`, `gradient_norm` (before clipping) and `learning_rate`.

    With a `part`, such as "actor", only the parameters under that key move, and `optimiser_state`
    is a dict with a state for each part.

    If no row of the loss's batch is `valid`, nothing moves, and `updates` and all figures are 0.
    """

    def own(whole: Any) -> Any:
        return whole[part] if part else whole

    def within(whole: Any, new: Any) -> Any:
        return whole | {part: new} if part else new

    def loss_of(params: Params) -> tuple[Array, tuple[Weights, Figures]]:
        value, weights, figures = loss(state.weights.with_params(within(all_params, params)))
        return value, (weights, figures)

    all_params = state.weights.params
    (value, (weights, figures)), gradient = jax.value_and_grad(loss_of, has_aux=True)(
        own(all_params if stale_params is None else stale_params)
    )
    direction, moved = optimiser.update(gradient, own(state.optimiser_state), own(all_params))
    params = optax.apply_updates(own(all_params), optax.tree.scale(learning_rate, direction))
    params, optimiser_state = within(all_params, params), within(state.optimiser_state, moved)
    weights = weights.with_params(params)._replace(dropout_seed=weights.dropout_seed + 1)
    after = state._replace(weights=weights, optimiser_state=optimiser_state)
    norm = optax.tree.norm(gradient)
    figures = figures | {"loss": value, "gradient_norm": norm, "learning_rate": learning_rate}
    if valid is None:
        return after, figures
    taken = after, figures | {"updates": 1}
    return optax.tree.where(valid.any(), taken, (state, dict.fromkeys(taken[1], 0)))


def scan_updates(
    update: Callable[[State, Any], tuple[State, Figures]], state: State, inputs: Any
) -> tuple[State, Figures]:
    """Call `update(state, x)` for each row of `inputs`. Return the mean figures, and `updates`."""
    state, figures = jax.lax.scan(update, state, inputs)
    if (made := figures.pop("updates", None)) is None:
        return state, jax.tree.map(jnp.mean, figures) | {"updates": len(jax.tree.leaves(inputs)[0])}
    share = made / jnp.maximum(made.sum(), 1)
    means = jax.tree.map(lambda x: share @ jax.vmap(jnp.mean)(x), figures)
    return state, means | {"updates": made.sum()}


def scan_updates_until(
    update: Callable[[State, Any], tuple[State, Figures]],
    state: State,
    inputs: Any,
    stop: Callable[[Figures], Bool[Array, ""]],
) -> tuple[State, Figures]:
    """Do as `scan_updates` does, until an update's figures `stop` it. That one is undone."""
    rows = len(jax.tree.leaves(inputs)[0])
    return loop_updates(lambda state, row: update(state, take(inputs, row)), state, 0, rows, stop)


def loop_updates(
    update: Callable[[State, Array], tuple[State, Figures]],
    state: State,
    first: ScalarLike,
    last: ScalarLike,
    stop: Callable[[Figures], Bool[Array, ""]] | None = None,
) -> tuple[State, Figures]:
    """Call `update(state, number)` from `first` to before `last`, which may both be traced.

    Return the mean figures, and `updates`. A call that takes no gradient step gives `updates` as 0.
    One whose figures `stop` the loop is undone.
    """
    update = jax.jit(update)  # so that it is traced once, for its shapes and for the loop

    def add(loop: tuple[Array, State, Array]) -> tuple[Array, State, Array]:
        number, state, totals = loop
        after, figures = update(state, number)
        row = figures.get("updates", 1) * jnp.array([1, *(figures[name] for name in names)], float)
        moved = number + 1, after, totals + row
        return optax.tree.where(stop(figures), (last, state, totals), moved) if stop else moved

    first = jnp.asarray(first, jnp.int32)
    names = [name for name in update.eval_shape(state, first)[1] if name != "updates"]
    start = first, state, jnp.zeros(1 + len(names))
    _, state, totals = jax.lax.while_loop(lambda loop: loop[0] < last, add, start)
    means = totals[1:] / jnp.maximum(totals[0], 1)
    return state, {"updates": totals[0], **dict(zip(names, means, strict=True))}


def flatten_steps(steps: Any) -> Any:
    """Turn arrays of [time, env, ...] into [env x time, ...]."""
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), steps)


def minibatch_indices(
    key: PRNGKeyArray, size: int, minibatch_size: int, *, epochs: int
) -> Int[Array, "minibatch minibatch_size"]:
    """Shuffle `size` steps for each epoch, and cut them up. What fills no minibatch is left out."""
    orders = jnp.tile(jnp.arange(size), (epochs, 1))
    orders = jax.random.permutation(key, orders, axis=1, independent=True)
    minibatch_size = min(minibatch_size, size)
    return orders[:, : size - size % minibatch_size].reshape(-1, minibatch_size)


def take(steps: Any, index: ArrayLike) -> Any:
    """Return that row, or those rows, of every array."""
    return jax.tree.map(lambda x: x[index], steps)

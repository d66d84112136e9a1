"""Gradient steps, and the loops that take many of them from one rollout."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, ScalarLike

from rlcli.rl.agent import Figures, State
from rlcli.rl.weights import Params, Weights

Loss = tuple[Float[Array, ""], Weights, Figures]  # the weights are those from `forward_train`


def gradient_step(
    state: State,
    loss: Callable[[Weights], Loss],
    optimiser: optax.GradientTransformation,
    learning_rate: ScalarLike,
    *,
    stale_params: Params | None = None,
    part: str | None = None,
) -> tuple[State, Figures]:
    """Take one step down the gradient of `loss`, in a state with `weights` and `optimiser_state`.

    The gradient is taken at the current parameters, or at `stale_params`. The loss's figures come
    back with `loss`, `gradient_norm` (before clipping) and `learning_rate`.

    With a `part`, such as "actor", only the parameters under that key move, and `optimiser_state`
    is a dict with a state for each part.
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
    usual = {
        "loss": value,
        "gradient_norm": optax.tree.norm(gradient),
        "learning_rate": learning_rate,
    }
    return state._replace(weights=weights, optimiser_state=optimiser_state), figures | usual


def scan_updates(
    update: Callable[[State, Any], tuple[State, Figures]], state: State, inputs: Any
) -> tuple[State, Figures]:
    """Call `update(state, x)` for each row of `inputs`. Return the mean figures, and `updates`."""
    state, figures = jax.lax.scan(update, state, inputs)
    count = len(jax.tree.leaves(inputs)[0])
    return state, jax.tree.map(jnp.mean, figures) | {"updates": count}


def scan_updates_until(
    update: Callable[[State, Any], tuple[State, Figures]],
    state: State,
    inputs: Any,
    stop: Callable[[Figures], Bool[Array, ""]],
) -> tuple[State, Figures]:
    """Do as `scan_updates` does, until an update's figures `stop` it. That one is undone."""
    update, count = jax.jit(update), len(jax.tree.leaves(inputs)[0])

    def one_more(loop: tuple[Array, Array, State, Figures]) -> tuple[Array, Array, State, Figures]:
        made, _, state, sums = loop
        after, figures = update(state, take(inputs, made))
        kept = made + 1, after, jax.tree.map(jnp.add, sums, figures)
        made, state, sums = optax.tree.where(stop(figures), (made, state, sums), kept)
        return made, stop(figures) | (made == count), state, sums

    zeros = dict.fromkeys(update.eval_shape(state, take(inputs, 0))[1], jnp.zeros(()))
    start = jnp.int32(0), jnp.bool(False), state, zeros
    made, _, state, sums = jax.lax.while_loop(lambda loop: ~loop[1], one_more, start)
    return state, {name: sums[name] / jnp.maximum(made, 1) for name in sums} | {"updates": made}


def loop_updates(
    update: Callable[[State, Array], tuple[State, Figures]],
    state: State,
    first: ScalarLike,
    last: ScalarLike,
) -> tuple[State, Figures]:
    """Call `update(state, number)` from `first` to before `last`, which may both be traced.

    Return the mean figures, and `updates`. A call that takes no gradient step gives `updates` as 0.
    """
    update = jax.jit(update)  # so that it is traced once, for its shapes and for the loop

    def add(number: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, figures = update(carry[0], number)
        updates = figures.get("updates", 1)
        return state, carry[1] + updates * jnp.array([1, *(figures[name] for name in names)], float)

    first = jnp.asarray(first, jnp.int32)
    names = [name for name in update.eval_shape(state, first)[1] if name != "updates"]
    state, totals = jax.lax.fori_loop(first, last, add, (state, jnp.zeros(1 + len(names))))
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

"""Scripted players of the built-in games. The manual's tables use them too."""

from functools import partial

import jax
import jax.numpy as jnp

from rlcli.games.built_in.forage import SIDE
from rlcli.games.built_in.road import Action
from rlcli.games.jax_game import reset_episode, step_episode

RANDOM_DRIVE = jnp.array([Action.accelerate] * 4 + [Action.left, Action.right])
DRIVERS = {
    "hold": lambda state, key: jnp.array(Action.hold.value),
    "accelerate": lambda state, key: jnp.array(Action.accelerate.value),
    "random": lambda state, key: jax.random.choice(key, RANDOM_DRIVE),
}


def straight_to_the_food(state, key):
    rows, columns = jnp.array(divmod(state.items[0], SIDE)) - jnp.array(divmod(state.agent, SIDE))
    return jnp.select([rows < 0, rows > 0, columns < 0], [0, 1, 2], 3)


# These are long enough to be worth the optimiser, which the tests otherwise turn off.
@partial(jax.jit, static_argnums=(0, 1, 2), compiler_options={"xla_backend_optimization_level": 2})
def played(game, player, episodes):
    """Return the score and the metrics of episodes that all last to the time limit."""

    def episode(key):
        def step(episode, key):
            return step_episode(game, episode, player(episode.state, key), game.max_steps), None

        keys = jax.random.split(key, game.max_steps + 1)
        last, _ = jax.lax.scan(step, reset_episode(game, keys[0]), keys[1:])
        return {"score": last.score, **game.metrics(last.state)}

    return jax.vmap(episode)(jax.random.split(jax.random.key(0), episodes))

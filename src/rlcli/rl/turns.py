"""From the turns of several players to each player's own transitions.

A player's transition runs from one of its decisions to its next, and its reward is all that it was
paid in between. So a decision may wait for its outcome beyond the end of its rollout.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rlcli.rl.agent import Rollout

# What became of a decision: nothing yet, its player saw the game again or was terminated, or the
# episode was cut off with no last observation for it.
WAITS, SEEN, TERMINATED, LOST = range(4)


class Decisions(NamedTuple):
    """Rows of [row, env]. `made` is a rollout's observation, action, carry and extras."""

    made: Any
    player: Int[Array, "row env"]
    is_learned: Bool[Array, "row env"]
    reward: Float[Array, "row env"]  # that its player has been paid since

    @classmethod
    def none(cls, made: Any, players: int) -> Self:
        """Return an empty row for each player, given the shapes of what one turn has `made`."""
        made = jax.tree.map(lambda x: jnp.zeros((players, *x.shape), x.dtype), made)
        shape = jax.tree.leaves(made)[0].shape[:2]
        player = jnp.broadcast_to(jnp.arange(players)[:, None], shape)
        return cls(made, player, jnp.zeros(shape, bool), jnp.zeros(shape))


class Outcomes(NamedTuple):
    """Decisions with their `ending`. `following` is the row of their player's next observation."""

    decisions: Decisions
    ending: Int[Array, "row env"]
    following: Int[Array, "row env"]

    @classmethod
    def of(
        cls,
        waiting: Decisions,
        turns: Rollout,
        player: Int[Array, "time env"],
        is_learned: Bool[Array, "time env"],
    ) -> Self:
        """Follow the `waiting` decisions, and those of a rollout of `turns`, through its moves."""
        players = len(waiting.player)

        def earlier(later: tuple[Array, ...], turn: Any) -> tuple[Any, Any]:
            (reward, ending, following), (row, mover, move) = later, turn
            over = jnp.broadcast_to(move.over, ending.shape)
            ending = jnp.where(move.terminated.T, TERMINATED, jnp.where(over, LOST, ending))
            reward = jnp.where(move.terminated.T | over, 0, reward) + move.reward.T
            moves = waiting.player == mover[None]
            movers = [x.sum(axis=0, where=moves) for x in (reward, ending, following)]
            before = (0, reward), (SEEN, ending), (row, following)
            return tuple(jnp.where(moves, *pair) for pair in before), movers

        zeros = jnp.zeros_like(waiting.player)
        last = jnp.zeros_like(waiting.reward), zeros + WAITS, zeros
        each_turn = players + jnp.arange(len(player)), player, turns.moves
        first, others = jax.lax.scan(earlier, last, each_turn, reverse=True)
        made = turns.observation, turns.action, turns.carry, turns.extras
        old = waiting._replace(reward=waiting.reward + first[0]), *first[1:]
        new = Decisions(made, player, is_learned, others[0]), *others[1:]
        return cls(*jax.tree.map(lambda *both: jnp.concatenate(both), old, new))

    def waiting(self, players: int) -> Decisions:
        """Return each player's decision that has no outcome yet."""
        decisions, each = self.decisions, jnp.arange(players)[:, None, None]
        waits = (decisions.player[None] == each) & (self.ending == WAITS)[None]
        found = _at(decisions, waits.argmax(axis=1))
        is_learned = found.is_learned & waits.any(axis=1)
        return found._replace(player=decisions.player[:players], is_learned=is_learned)

    def transitions(self, wanted: Bool[Array, "row env"]) -> Rollout:
        """Return the `wanted` ones that have an outcome, as an agent takes a rollout.

        Each environment's come a player after another. The last of a player's counts as truncated,
        and so is bootstrapped. The rows that are left over are not valid.
        """
        decisions, is_terminated = self.decisions, self.ending == TERMINATED
        valid = wanted & decisions.is_learned & (is_terminated | (self.ending == SEEN))
        order = jnp.argsort(jnp.where(valid, decisions.player, len(valid)), axis=0)
        made, reward, valid, terminated, following = _at(
            (decisions.made, decisions.reward, valid, valid & is_terminated, self.following), order
        )
        following = jnp.where(terminated, order, following)
        goes_on = (jnp.roll(order, -1, axis=0) == following) & jnp.roll(valid, -1, axis=0)
        observation, action, carry, extras = made
        return Rollout(
            observation=observation,
            action=action,
            reward=reward * valid,
            terminated=terminated,
            truncated=~terminated & ~(valid & goes_on.at[-1].set(False)),
            discount=(valid & ~terminated).astype(jnp.float32),
            next_observation=_at(decisions.made[0], following),
            carry=carry,
            valid=valid,
            extras=extras,
        )


def _at(tree: Any, rows: Int[Array, "row env"]) -> Any:
    """Return these rows of each environment."""
    return jax.tree.map(lambda x: x[rows, jnp.arange(rows.shape[1])[None]], tree)

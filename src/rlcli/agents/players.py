"""Any agent as all the players of a game for several: shared policies, and self-play."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from rlcli import rl
from rlcli.rl.agent import State
from rlcli.rl.turns import Decisions, Outcomes
from rlcli.settings.common import Settings
from rlcli.spaces.players import player_of

POOL, GROWTH = 8, 1.25  # it keeps a policy each time that the run has grown by this factor
EARLIER = "earlier"  # among the variables that training acts with: the weights from the pool


class PlayersState(NamedTuple):
    weights: rl.Weights  # to act with
    learners: tuple[State, ...]  # the agent's own, for each policy
    waiting: Decisions
    pool: rl.Weights | None


class AllPlayers:
    """An agent for a rollout of turns, made of one for a single player.

    With several policies, each array of the weights has a first axis that runs over them. In the
    last `pool_share` of the games, one side is played by an earlier policy, and is not learned.
    """

    def __init__(self, agent: Any, settings: Settings, spec: rl.EnvSpec) -> None:
        assert spec.players
        self.agent, self.settings, self.spec = agent, settings, spec
        self.policies, self.count = spec.players.policies, max(spec.players.policies) + 1
        self.pool_rows = int(settings.pool_share * settings.envs) * settings.has_opponents

    def __getattr__(self, name: str) -> Any:
        """Leave the optional members, such as `epsilon`, to the agent."""
        return getattr(object.__getattribute__(self, "agent"), name)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> PlayersState:
        starts = self._each(weights) if weights else [None] * self.count
        learners = tuple(map(self.agent.init, jax.random.split(key, self.count), starts))
        own, envs = self._joined([each.weights for each in learners]), self.settings.envs
        pool = _stacked([own] * POOL) if self.pool_rows else None

        def one_turn() -> Any:
            seen, keys = self.spec.zero_observation(envs), jax.random.split(key, envs)
            carry = getattr(self.agent, "training_carry", lambda _: ())(envs)
            decision = self.act(own, seen, carry, keys, epsilon=0, sample=True)
            return seen, decision.action, carry, decision.extras

        waiting = Decisions.none(jax.eval_shape(one_turn), len(self.policies))
        return PlayersState(_with_earlier(own, pool, 0), learners, waiting, pool)

    def eval_weights(self, state: PlayersState) -> rl.Weights:
        of_one = getattr(self.agent, "eval_weights", lambda learner: learner.weights)
        return self._joined(list(map(of_one, state.learners)))

    def act(self, weights: rl.Weights, *inputs: Any, **mode: Any) -> rl.Decision:
        variables = dict(weights.variables)
        earlier = variables.pop(EARLIER, None)
        decision = self._act(weights._replace(variables=variables), inputs, mode)
        if earlier is None:
            return decision
        rows = slice(-self.pool_rows, None)
        theirs = self._act(earlier, rl.take(inputs, rows), mode).action  # type: ignore[arg-type]
        is_theirs = self._is_earlier(player_of(inputs[0]))[rows]
        action = jax.vmap(jnp.where)(is_theirs, theirs, decision.action[rows])
        return decision._replace(action=decision.action.at[rows].set(action))

    def update(
        self, state: PlayersState, turns: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[PlayersState, rl.Figures]:
        player = player_of(turns.observation)
        is_learned = ~jax.vmap(self._is_earlier)(player)
        is_learned &= True if turns.valid is None else turns.valid
        outcomes = Outcomes.of(state.waiting, turns, player, is_learned)
        policy = jnp.array(self.policies)[outcomes.decisions.player]
        learners, figures = zip(
            *(
                self.agent.update(learner, outcomes.transitions(policy == number), step)
                for number, learner in enumerate(state.learners)
            ),
            strict=True,
        )
        own, pool = self._joined([each.weights for each in learners]), state.pool
        rollouts = step // self.settings.rollout_size + 1
        if pool:
            slot = (jnp.log(rollouts) / jnp.log(GROWTH)).astype(int) % POOL
            pool = jax.tree.map(lambda kept, new: kept.at[slot].set(new), pool, own)
        waiting = outcomes.waiting(len(self.policies))
        state = PlayersState(_with_earlier(own, pool, rollouts % POOL), learners, waiting, pool)
        return state, jax.tree.map(lambda *each: sum(each) / len(each), *figures)

    def _act(self, weights: rl.Weights, inputs: Any, mode: Any) -> rl.Decision:
        decision, *others = (self.agent.act(x, *inputs, **mode) for x in self._each(weights))
        for number, other in enumerate(others, 1):
            players = [n for n, policy in enumerate(self.policies) if policy == number]
            is_its = sum(player_of(inputs[0]) == n for n in players) > 0
            decision = jax.tree.map(
                lambda new, old, rows=is_its: jax.vmap(jnp.where)(rows, new, old), other, decision
            )
        return decision

    def _is_earlier(self, player: Int[Array, "env"]) -> Bool[Array, "env"]:
        """Return where the player at turn is played by a policy from the pool."""
        sides, row = self.settings.sides, jnp.arange(len(player))
        is_its_side = jnp.array(sides)[player] == row % (max(sides) + 1)
        return is_its_side & (row >= len(player) - self.pool_rows)

    def _each(self, weights: rl.Weights) -> list[rl.Weights]:
        if self.count == 1:
            return [weights]
        return [rl.take(weights, number) for number in range(self.count)]

    def _joined(self, each: Sequence[rl.Weights]) -> rl.Weights:
        return _stacked(each) if self.count > 1 else each[0]


def _stacked(each: Sequence[rl.Weights]) -> rl.Weights:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *each)


def _with_earlier(own: rl.Weights, pool: rl.Weights | None, slot: Any) -> rl.Weights:
    return own._replace(variables=own.variables | {EARLIER: rl.take(pool, slot)}) if pool else own

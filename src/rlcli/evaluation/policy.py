"""A trained agent that can play. This is public, as `rlcli.Policy`."""

from collections.abc import Callable
from typing import Any, Self

import cloudpickle
import jax
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.errors import UserError
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.games.batch import Env
from rlcli.games.game import Game
from rlcli.spaces.masks import checked_masks, mask_row


class Policy:
    """Chooses actions for observations as the game gives them. It can be sent to another process.

    `make_env`, `reset`, `act`, `act_batch`, `value` and `probabilities` are public; the rest is
    rlcli's own. Only `make_env` needs the game. In a game for several, observations, masks and
    actions are those of one `player`: the policy's own, unless a call names another.
    """

    def __init__(
        self, agent: AgentAdapter, weights: rl.Weights, mode: EvalMode, game: Callable[[], Game]
    ) -> None:
        self.actor, self.spec, self.weights = Actor(agent), agent.spec, weights
        self.mode, self._game = mode, game
        self.player: Any = None
        self.reset(seed=0)

    @property
    def game(self) -> Game:
        return self._game()

    def make_env(self, render_mode: str | None = None) -> Env:
        """Make the policy's game as a Gymnasium environment, or a vector environment of one."""
        return self.game.make_env(render_mode)

    def of_player(self, player: Any) -> Self:
        """Have it act for this player, unless that is None."""
        if player is not None and not self.spec.players:
            raise UserError("This policy's game has one player.\nName none.")
        self.player = None if player is None else self._number(player)
        return self

    def reset(self, seed: int | None = None) -> None:
        """Start an episode: clear an LSTM's state and, given a seed, restart the random choices."""
        self.carry: rl.Carry = None
        if seed is not None:
            self._seed, self._step = np.uint32(seed % 2**32), 0

    def act(
        self,
        observation: Any,
        deterministic: bool | None = None,
        mask: Any = None,
        player: Any = None,
    ) -> Any:
        """Return the action for one observation.

        It is chosen as `rlcli test` chooses it. With `deterministic=True` it is always the best
        one, and with False it is drawn from a policy agent's probabilities. `mask` has a flag for
        each action, which is true where it is allowed.
        """
        decision = self.decide(observation, deterministic, mask, player)
        action, players = self.spec.actions.to_env(decision.action), self.spec.players
        return players.own_action(self._number(player), action) if players else action

    def act_batch(
        self,
        observations: Any,
        deterministic: bool | None = None,
        episode_start: Any = None,
        mask: Any = None,
        player: Any = None,
    ) -> np.ndarray:
        """Return the actions for a list of observations, or for those of a vector environment.

        A recurrent policy keeps a state for each row, and clears it where `episode_start` is true.
        `mask` has a row for each observation.
        """
        if self.spec.players:
            masks = [None] * len(observations) if mask is None else mask
            each = zip(observations, masks, strict=True)
            return np.array([self.act(x, deterministic, own, player) for x, own in each])
        batch = self._masked(self._stacked(observations), mask)
        if episode_start is not None:
            self._clear(np.asarray(episode_start, bool), *self.spec.batch_shape(batch))
        return self.spec.actions.to_env(self._advance(batch, deterministic).action)

    def value(self, observation: Any, mask: Any = None, player: Any = None) -> float:
        """Return the discounted reward expected from one observation. Asking changes nothing."""
        players, settings = self.spec.players, self.actor.agent.settings
        if players and players.state_space and settings.has_teams:
            raise UserError("A team's critic values the game's state, and not one observation.")
        return float(self._decide(self._as_batch(observation, mask, player), self.mode).value[0])

    def probabilities(self, observation: Any, mask: Any = None, player: Any = None) -> np.ndarray:
        """Return the chance of each discrete action, as `deterministic=False` draws them.

        Those of a MultiDiscrete's parts are joined end to end. Asking changes nothing.
        """
        if self.spec.actions.continuous:
            raise UserError(f"Probabilities need discrete actions, not {self.spec.action_space}.")
        batch, agent = self._as_batch(observation, mask, player), self.actor.agent
        decision, choices = self._decide(batch, EvalMode()), self.spec.actions.choices
        chances = np.asarray(decision.scores[0], float)
        allowed = np.ones(len(chances)) if (given := rl.mask_of(batch)) is None else given[0]
        if agent.value_based:
            actions: Any = self.spec.actions
            chances = np.bincount(
                np.ravel(actions.positions(decision.action[0])), minlength=len(chances)
            )
        parts = np.split(allowed, np.cumsum(choices)[:-1])
        uniform = np.concatenate([part / part.sum() for part in parts])
        own = self.spec.players.actions[self._number(player)] if self.spec.players else None
        return ((1 - self.mode.epsilon) * chances + self.mode.epsilon * uniform)[: own and own.size]

    def decide(
        self,
        observation: Any,
        deterministic: bool | None = None,
        mask: Any = None,
        player: Any = None,
    ) -> rl.Decision:
        """Return the whole decision for one observation, and move on a step."""
        return rl.take(self._advance(self._as_batch(observation, mask, player), deterministic), 0)

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))  # pickle cannot carry a class from a user's script

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def _number(self, player: Any) -> int:
        assert self.spec.players
        is_own = player is None and self.player is not None
        return self.player if is_own else self.spec.players.index(player)

    def _as_batch(self, observation: Any, mask: Any, player: Any) -> rl.Observation:
        if players := self.spec.players:
            number = self._number(player)
            is_known = mask is not None or players.observes_mask(number) or not players.have_masks
            if is_known and not self.spec.actions.continuous:
                mask = players.joined_mask(number, observation, mask)
            observation = players.joined(number, observation)
        elif player is not None:
            raise UserError("This policy's game has one player.\nLeave out player=.")
        batch = jax.tree.map(lambda x: x[None], self.spec.from_env(observation))
        return self._masked(batch, None if mask is None else [mask])

    def _masked(self, batch: rl.Observation, masks: Any) -> rl.Observation:
        if masks is None and self.spec.masked and self.spec.observes_mask:
            masks = self.spec.observed_mask(batch)
        if masks is None and self.spec.masked:
            raise UserError(
                "This policy learned with action masks, and knows nothing of forbidden actions.\n"
                "Give the game's mask too, as mask=."
            )
        if masks is None:
            return batch
        if self.spec.actions.continuous:
            raise UserError(f"A mask needs discrete actions, not {self.spec.action_space}.")
        self.actor.agent.check_takes_masks()
        if (len(masks),) != self.spec.batch_shape(batch):
            raise UserError("A batch needs a mask for each of its observations.")
        rows = checked_masks(list(map(mask_row, masks)), self.spec.actions.choices)
        return self.spec.with_mask(batch, rows)

    def _stacked(self, observations: Any) -> rl.Observation:
        if isinstance(observations, list):
            if not observations:
                raise UserError("A batch needs at least one observation.")
            return jax.tree.map(lambda *x: np.stack(x), *map(self.spec.from_env, observations))
        batch = self.spec.from_env(observations, batched=True)
        if len(set(map(len, jax.tree.leaves(batch)))) > 1:
            raise UserError(
                "Each part of a batch of observations needs as many rows as the others."
            )
        return batch

    def _clear(self, which: np.ndarray, rows: int) -> None:
        if which.shape != (rows,):
            raise UserError(f"episode_start needs a flag for each of the {rows} observations.")
        fresh, carry = self.actor.agent.initial_carry(rows), self._carry_for(rows)
        self.carry = jax.tree.map(lambda new, old: np.where(which, new.T, old.T).T, fresh, carry)

    def _advance(self, batch: rl.Observation, deterministic: bool | None) -> rl.Decision:
        mode = self.mode
        if deterministic is not None:
            mode = EvalMode() if deterministic else mode._replace(sample=True)
        decision = self._decide(batch, mode)
        self.carry, self._step = decision.carry, self._step + 1
        return decision

    def _decide(self, batch: rl.Observation, mode: EvalMode) -> rl.Decision:
        (rows,) = self.spec.batch_shape(batch)
        seeds = np.full(rows, self._seed)
        if rows > 1:
            seeds[1:] = np.random.SeedSequence(int(self._seed)).generate_state(rows - 1)
        steps, carry = np.full(rows, self._step, np.int32), self._carry_for(rows)
        decision = self.actor.decide(self.weights, batch, carry, seeds, steps, mode=mode)
        return jax.tree.map(np.asarray, decision)

    def _carry_for(self, rows: int) -> rl.Carry:
        if self.carry is None:
            return self.actor.agent.initial_carry(rows)
        if any(len(leaf) != rows for leaf in jax.tree.leaves(self.carry)):
            raise UserError(
                "A recurrent policy keeps a state for each row of its batch.\n"
                "Call reset() before the batch changes its size."
            )
        return self.carry

"""A game in either of PettingZoo's interfaces, as an environment with a step for each turn."""

import math
import sys
from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from rlcli.errors import UserError
from rlcli.games.batch import FILLER, MOVE
from rlcli.plugins.tracebacks import FAULTS, user_code, user_traceback
from rlcli.spaces.observations import as_arrays
from rlcli.spaces.players import MASK_PART, PLAYER, STATE, Players

DONE = "Set its `terminations`, and in step() call self._was_dead_step(action) for such a player."


def kinds() -> tuple[type, ...]:
    """Return its two classes. No game is of these unless it has imported them."""
    module = sys.modules.get("pettingzoo")
    return (module.AECEnv, module.ParallelEnv) if module else ()


def unchecked(game: Any) -> Any:
    """Take off the wrappers that check calls as we do: they take longer than many games."""
    from pettingzoo.utils import AssertOutOfBoundsWrapper, OrderEnforcingWrapper

    while type(game) in (AssertOutOfBoundsWrapper, OrderEnforcingWrapper):
        game = game.env
    return game


class Visit(NamedTuple):
    """A player's turn, or its last look at the game. `paid` is to all, since the visit before."""

    player: Any
    observation: Any
    paid: Mapping[Any, Any]
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


Visits = Generator[Visit, Any]  # it is sent each visit's action, or None for a player who is done


def in_turn(game: Any, seed: int | None) -> Visits:
    game.reset(seed=seed)
    paid, owed = dict[Any, Any](), Counter[Any]()
    agents = list(game.agents)  # each of a game's attributes costs a call in each of its wrappers
    while playing := agents:
        player = game.agent_selection
        observation, reward, terminated, truncated, info = game.last()
        due = owed.pop(player, 0)
        if not math.isclose(_number(reward, player), due, rel_tol=1e-3, abs_tol=1e-4):
            raise UserError(
                f"last() gives {player} {reward}, and `rewards` has paid it {due} since its last "
                "turn.\nIn each step(), set _cumulative_rewards[agent] to 0, set all `rewards`, "
                "and call _accumulate_rewards()."
            )
        action = yield Visit(player, observation, paid, terminated, truncated, info)
        game.step(action)
        paid = {} if action is None else _payments(game.rewards)
        owed.update(paid)
        agents = list(game.agents)
        if action is None and agents and game.agent_selection == player:
            raise UserError(f"{player} is done, and is still at turn after step(None).\n{DONE}")
        for other in playing:
            if other not in agents and not (other == player and action is None):
                raise UserError(f"{other} left `agents` before it saw that it is done.\n{DONE}")


def at_once(game: Any, seed: int | None) -> Visits:
    match game.reset(seed=seed):
        case (Mapping() as observations, Mapping() as infos):
            tables: Any = observations, {}, {}, {}, infos
        case _:
            raise UserError("reset() must return (observations, infos), each a dict by player.")
    playing: list[Any] = []
    while True:
        observations, rewards, terminations, truncations, infos = tables
        actions: dict[Any, Any] = {}
        paid = _payments(rewards)
        for player in [x for x in playing if x not in game.agents] + list(game.agents):
            truncated = truncations.get(player, False)
            terminated = terminations.get(player) or not (truncated or player in game.agents)
            seen, info = observations.get(player), infos.get(player, {})
            action, paid = (yield Visit(player, seen, paid, terminated, truncated, info)), {}
            actions |= {} if action is None else {player: action}
        if not (playing := list(actions)):
            return
        tables = game.step(actions)
        if not (len(tables) == 5 and all(isinstance(each, Mapping) for each in tables)):
            raise UserError(
                "step() must return five dicts by player: observations, rewards, terminations, "
                "truncations and infos."
            )


def _payments(rewards: Mapping[Any, Any]) -> dict[Any, float]:
    """Return the rewards that are not 0."""
    return {player: paid for player, x in rewards.items() if (paid := _number(x, player))}


def _number(reward: Any, player: Any) -> float:
    with suppress(TypeError, ValueError):
        number = float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
        if abs(number) < 3e38:
            return number
    raise UserError(f"{player} was paid {reward!r}, which is no finite number.")


class Turns(gymnasium.Env[Any, Any]):
    """A step is a decision of the player at turn, and its reward is the mean over all players.

    `info` has the move, the mask, and each player's return so far. With `last_looks`, a truncated
    player's final observation is a step too, a filler, from which its last value is bootstrapped.
    """

    def __init__(self, game: Any, name: str) -> None:
        self.game, self.name, self.last_looks = unchecked(game), name, False
        self.metadata = getattr(game, "metadata", {})
        self.render_mode = getattr(game.unwrapped, "render_mode", None)
        is_parallel = isinstance(game, kinds()[1])
        self.visits_of = at_once if is_parallel else in_turn
        if not (keys := list(getattr(game, "possible_agents", ()))):
            raise UserError(f"{name} has no possible_agents.\nList all who may ever play there.")
        self.numbers = {key: number for number, key in enumerate(keys)}
        seen, acts = (
            [self._space(kind, key) for key in keys] for kind in ("observation", "action")
        )
        self.players = Players(list(map(str, keys)), seen, acts, self._state_space(), keys=keys)
        self.players.move_at_once = is_parallel or bool(self.metadata.get("is_parallelizable"))
        self.observation_space = self.players.observation_space
        self.action_space = self.players.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.visits, self.returns = self.visits_of(self.game, seed), np.zeros(len(self.players))
        self.seen: dict[str, Any] = {}
        self.is_filler = False
        observation, _, terminated, truncated, info = self._visit_next(None)
        if terminated or truncated:
            raise UserError(f"{self.name} has no player left after reset().\nFill its `agents`.")
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        own = None if self.is_filler else self.players.own_action(self.seen[PLAYER], action)
        return self._visit_next(own)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _visit_next(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Send an action, and go on to the next visit that is a step."""
        players, was_filler, was_truncated = self.players, self.is_filler, self.is_filler
        rewards, terminated = np.zeros(len(players)), np.zeros(len(players), bool)
        info: dict[str, Any] = {}
        while visit := self._send(action):
            player, action = self.numbers[visit.player], None
            for other, reward in visit.paid.items():
                rewards[self.numbers[other]] += reward
            terminated[player], info = visit.terminated, dict(visit.info)
            self.is_filler = bool(visit.truncated) and not visit.terminated
            was_truncated |= self.is_filler
            self._observe(visit, player)
            if not visit.terminated and (self.last_looks or not self.is_filler):
                break
        info.pop(MASK_PART, None)
        if visit and not self.is_filler and not players.actions[0].continuous:
            info[MASK_PART] = self._mask(visit)
        elif not players.actions[0].continuous:
            info[MASK_PART] = players.joined_mask(0, None, np.ones(players.actions[0].size))
        self.returns += rewards
        info |= zip(players.return_names, self.returns.tolist(), strict=True)
        info |= {MOVE: (rewards, terminated), FILLER: was_filler}
        endings = not (visit or was_truncated), not visit and was_truncated
        return self.seen, fmean(rewards.tolist()), *endings, info

    def _send(self, action: Any) -> Visit | None:
        """Return the next visit, or None once the game is over."""
        try:
            visit = self.visits.send(action)
        except StopIteration:
            return None
        except UserError as error:
            raise UserError(f"{self.name} went wrong: {error}") from error
        except FAULTS as error:
            mover = self.seen and self.players.names[self.seen[PLAYER]]
            doing = f"after a turn of {mover}" if mover else "in reset()"
            raise user_traceback(error, self.name, doing) from error
        for player in {visit.player, *visit.paid} - self.numbers.keys():
            raise UserError(f"In {self.name}, {player!r} is not among its possible_agents.")
        return visit

    def _observe(self, visit: Visit, player: int) -> None:
        """Nothing is learned from what a terminated player sees, so that may be anything."""
        space, observation = self.players.observation_spaces[player], visit.observation
        if visit.terminated:
            with suppress(UserError):
                as_arrays(space, observation)
                self.seen = self.players.joined(player, observation, self.seen.get(STATE))
        elif observation is None:
            remedy = "A truncated player needs a last one, from which its value is estimated."
            cause = f"{self.name} gave {visit.player} no observation."
            raise UserError(f"{cause}\n{remedy}" if self.is_filler else cause)
        elif isinstance(observation, Mapping) and not isinstance(space, Dict):
            raise UserError(
                f"{self.name} gave {visit.player} a dict, so its space must be a Dict, not {space}."
            )
        else:
            self.seen = self.players.joined(player, observation, self._state(player))

    def _mask(self, visit: Visit) -> np.ndarray:
        player, given = self.numbers[visit.player], visit.info.get(MASK_PART)
        self.players.have_masks |= given is not None or self.players.observes_mask(player)
        mask = self.players.joined_mask(player, visit.observation, given)
        if not np.count_nonzero(mask):
            raise UserError(
                f"In {self.name}, {visit.player} is at turn and has no legal move.\n"
                "Give it an action that passes, skip its turn, or end the game."
            )
        return mask

    def _state(self, player: int) -> Any:
        """Return the game's state. Among players who move at once, it changes once a round."""
        if self.players.state_space is None:
            return None
        if self.players.move_at_once and self.seen and player > self.seen[PLAYER]:
            return self.seen[STATE]
        # A game that is over may have no state, and the last one then stands in.
        with user_code(self.name, "in state()"), suppress(*FAULTS * self.is_filler):
            return np.array(self.game.state(), np.float32)
        return self.seen[STATE]

    def _space(self, kind: str, player: Any) -> Space[Any]:
        with user_code(self.name, f"in {kind}_space({player!r})"):
            space = getattr(self.game, f"{kind}_space")(player)
        if not isinstance(space, Space):
            raise UserError(f"{self.name}'s {kind}_space({player!r}) is no space, but {space!r}.")
        return space

    def _state_space(self) -> Space[Any] | None:
        """Return the space of `state()` if the game has that, as one vector."""
        own = type(self.game.unwrapped).state
        if any(own is kind.state for kind in kinds()):  # type: ignore[attr-defined]
            return None
        if (shape := getattr(getattr(self.game, "state_space", None), "shape", None)) is None:
            with user_code(self.name, "in state()"), suppress(NotImplementedError):
                self.game.reset(seed=0)
                shape = np.shape(self.game.state())
        return Box(-np.inf, np.inf, shape) if shape and len(shape) == 1 else None

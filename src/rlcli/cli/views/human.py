"""`rlcli display --opponent human`: a game against a policy, in the terminal."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import numpy as np
from rich.console import RenderableType

from rlcli import rl
from rlcli.cli.views import reports
from rlcli.cli.views.console import console
from rlcli.cli.views.displaying import half_blocks
from rlcli.errors import UserError
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.baselines import FunctionActor
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.match import Opponent, tally
from rlcli.games.batch import TestEnvs
from rlcli.games.game import Game
from rlcli.settings.fields import number
from rlcli.spaces.players import MASK_PART, PLAYER

PICTURE_ROWS, MOST_NUMBERS = 16, 200


class Quit(BaseException):
    """Like KeyboardInterrupt, it is not taken for a fault of a user's function."""


def play_against(evaluation: Evaluation) -> None:
    game, episodes = evaluation.policy.game, []
    human, moves = Human(game), []
    evaluation = evaluation.against(Opponent("you", human, EvalMode(), ()))
    console.print(reports.heading(evaluation))
    with suppress(Quit), closing(evaluation.scenes(render_mode=human.render_mode)) as scenes:
        for scene in scenes:
            mover, _ = human.players.split(scene.observation)
            if game.sides[mover] == (scene.number - 1) % (max(game.sides) + 1):
                action = game.spec.actions.to_env(scene.decision.action)
                own = human.players.own_action(mover, action)
                moves.append(f"{human.players.names[mover]} plays {own}.")
            is_secret = human.players.move_at_once and scene.next_observation[PLAYER] > mover
            while moves and (scene.over or not is_secret):
                console.print(moves.pop(0))
            if scene.over:
                episodes.append(scene.episode)
                console.print(human.board(*human.players.split(scene.next_observation)))
                lead = scene.episode.lead or 0
                result = "You lose" if lead > 0 else "You win" if lead else "A draw"
                console.print(f"{result}: it scores {number(scene.episode.score)}.\n", style="bold")
    losses, draws, wins = tally(episodes).values()
    console.print(f"You won {wins}, drew {draws} and lost {losses}.")


class Human(FunctionActor):
    """Shows the board and the legal moves, and reads a move from the keyboard."""

    def __init__(self, game: Game) -> None:
        if not game.has_opponents:
            raise UserError(f"{game.name} has no opponents.\nLeave out --opponent.")
        if not isinstance(game.spec.actions, rl.DiscreteActions):
            raise UserError(f"A keyboard gives Discrete actions, not {game.action_space}.")
        assert game.players
        super().__init__("You", game.spec, lambda: self._choose)
        self.players = game.players
        self.render_mode = "ansi" if game.renders_text else None
        is_board, seen = self._is_board(0), _without_mask(game.players.observation_spaces[0])
        if game.renders and not (self.render_mode or game.compiled or is_board):
            self.render_mode = "rgb_array"
        if not (self.render_mode or is_board) and math.prod(seen.shape or ()) > MOST_NUMBERS:
            raise UserError(
                f"{game.name} has no board that a terminal could show.\n"
                "It needs the render mode ansi or rgb_array."
            )

    def on_host(self, _: Any, mode: EvalMode, envs: TestEnvs) -> Callable[..., rl.Decision]:
        self.envs = envs
        return super().on_host(_, mode, envs)

    def board(self, player: int, observation: Any) -> RenderableType:
        """Return the game's own text or picture, or else what the player observes."""
        if self.render_mode == "ansi":
            return str(self.envs.copies[0].call("render"))
        if self.render_mode:
            height, width, _ = (picture := self.envs.render(0)).shape
            return half_blocks(picture, 2 * PICTURE_ROWS * width // height, PICTURE_ROWS)
        seen = _without_mask(observation)
        if not self._is_board(player):
            return f"{self.players.names[player]} observes {seen}"
        return _grid(np.asarray(seen), player, self.players.actions[player].size)

    def _is_board(self, player: int) -> bool:
        """Return whether its first planes are the player's own pieces, and the other's."""
        shape = [*(_without_mask(self.players.observation_spaces[player]).shape or ())]
        spare_moves = self.players.actions[player].size - math.prod(shape[:2])
        return len(shape) == 3 and (shape[2] == 2 or (shape[2] > 2 and spare_moves in (0, 1)))

    def _choose(self, observation: Any, mask: Any, player: Any) -> int:
        own: Any = self.players.actions[player]
        legal = [own.start + x for x in range(own.size) if mask is None or mask[x]]
        mark = f" ({'XO'[player % 2]})" * self._is_board(player)
        console.print(self.board(player, observation))
        while True:
            console.print(f"Legal moves: {' '.join(map(str, legal))}. q quits.", style="dim")
            try:
                typed = console.input(
                    f"Your move as {self.players.names[player]}{mark}: ", markup=False
                )
            except EOFError:
                raise Quit from None
            if typed.strip().lower() == "q":
                raise Quit
            if typed.strip() in map(str, legal):
                return int(typed)
            console.print(f"{typed.strip()!r} is not a legal move.", style="yellow")


def _without_mask(whole: Any) -> Any:
    """Return the one part of an observation, or of its space, that is not the mask."""
    parts = [x for key, x in whole.items() if key != MASK_PART] if hasattr(whole, "items") else []
    return parts[0] if len(parts) == 1 else whole


def _grid(planes: np.ndarray, player: int, moves: int) -> str:
    """Draw the first player as X. Where a move is a cell or a column, that has its number."""
    rows, columns, _ = planes.shape
    free = np.arange(rows * columns).astype(str) if moves - rows * columns in (0, 1) else "."
    own, other = ("XO", "OX")[player % 2]
    cells = np.select(planes[..., :2].reshape(-1, 2).T != 0, [own, other], free).reshape(
        rows, columns
    )
    lines = [*cells, *[np.arange(columns)] * (moves == columns)]
    return "\n".join("".join(f"{cell:>4}" for cell in line) for line in lines)

"""What `rlcli check` finds out about a game."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import jax
import numpy as np
from gymnasium.utils.env_checker import check_env

from rlcli.agents.registry import AGENTS, AgentKind
from rlcli.data import loading
from rlcli.errors import UserError
from rlcli.games.adapters.gym import GymGame
from rlcli.games.game import Game
from rlcli.games.global_random import seeded_globals
from rlcli.games.lookup import game_as_given
from rlcli.plugins.tracebacks import FAULTS
from rlcli.rollout.random_play import RandomPlay, SeenPart, Survey
from rlcli.settings.common import NO_GAME, Settings
from rlcli.spaces.actions import check_bounds
from rlcli.spaces.masks import mask_of
from rlcli.spaces.observations import part_name
from rlcli.training.preflight import scale_notices, second_copy_error

COMPARED_STEPS = 20
STEPS, SECONDS = 1_000, 3


def check_game(given: Any, args: Mapping[str, Any], wrappers: Sequence[Any]) -> dict[str, Any]:
    """Play a game a little, and return the object that `rlcli check --json` prints."""
    game = game_as_given(given, args, wrappers)
    played = Survey.of(game, steps=STEPS, seconds=SECONDS)
    notices, problems = list[str](), list[str]()

    usual = Settings(agent="", game=game.name, normalise_input=True, input_floor=0)  # as a preset
    for seen in played.parts:
        with _noted_in(problems):
            notices += scale_notices(seen, usual)
    with _noted_in(problems):
        check_bounds(game.action_space)
    with closing(RandomPlay(game)) as play:
        alone = _digest(play.begin(seed=0))
        uses_globals = any(copy.own and copy.own.have_drawn() for copy in play.envs.copies.values())
        repeats = _digest(play.begin(seed=0)) == alone
    if not repeats:
        notices.append(
            "A seed does not repeat an episode, so no run or test can be repeated. Call "
            "super().reset(seed=seed), and draw from self.np_random."
        )
    if copy_error := second_copy_error(game):
        cause = str(copy_error).splitlines()[-1]
        notices.append(
            f"A second copy cannot be made ({cause}). Train with --envs 1 --validation-episodes 0."
        )
    elif repeats and _digest_beside_another(game) != alone:
        problems.append(
            "Two copies share their state: playing one changes the other's episode.\n"
            "Keep all of it on self, or train with --workers set to the number of --envs."
        )
    picture = None
    with _noted_in(problems):
        picture = _picture_shape(game)

    masks, rewards = mask_of(played.steps.observation), played.steps.reward.tolist()
    return {
        "game": game.name,
        "protocol": game.protocol,
        "observation": list(map(_describe, played.parts)),
        "left_out": list(map(part_name, game.constants)),
        "action_space": str(game.action_space),
        "agents": [name for name, kind in AGENTS.items() if _can_play(kind, game)],
        "players": list(_players(game)),
        "allowed_share": None if masks is None else float(masks.mean()),
        "steps": len(rewards),
        "episodes": int(played.steps.done.sum()),
        "rewards": [min(rewards), max(rewards)],
        "seed_repeats": repeats,
        "global_random": uses_globals,
        "two_copies": copy_error is None,
        "picture": picture,
        "steps_per_second": played.steps_per_second,
        "compiled": game.compiled is not None,
        "gymnasium_checker": _ask_gymnasium(game),
        "notices": notices,
        "problems": problems,
    }


def check_data(
    source: tuple[str, Sequence[str], Sequence[str]],
    given: Any,
    args: Mapping[str, Any],
    wrappers: Sequence[Any],
) -> dict[str, Any]:
    """Read a log, for a game if one is given. Return the object that `--json` prints."""
    data = loading.load(game_as_given(given or NO_GAME, args, wrappers), *source)
    terminated, truncated = int(data.terminated[data.ends - 1].sum()), int(data.truncated.sum())
    returns = data.returns
    return data.summary() | {
        "columns": [{"name": name, "role": role} for name, role in data.roles.items()],
        "observation_space": str(data.spec.observation_space),
        "action_space": str(data.spec.action_space),
        "lengths": [int(data.lengths.min()), int(data.lengths.max())],
        "returns": None if returns is None else [returns.min().item(), returns.max().item()],
        "endings": {
            "terminated": terminated,
            "truncated": truncated,
            "unmarked": len(data.lengths) - terminated - truncated,
        },
        "notices": data.notices(),
    }


@contextmanager
def _noted_in(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        problems.append(str(error))


def _can_play(kind: AgentKind, game: Game) -> bool:
    is_refused = game.players and kind.settings(agent="", game="").learns_whole_episodes
    return kind.takes(game.spec.actions) and not (is_refused or kind.is_offline)


def _players(game: Game) -> Iterator[dict[str, Any]]:
    if not (players := game.players):
        return
    for number, name in enumerate(players.names):
        yield {
            "name": name,
            "side": game.sides[number],
            "policy": players.policies[number],
            "observation_space": str(players.observation_spaces[number]),
            "action_space": str(players.action_spaces[number]),
        }


def _describe(seen: SeenPart) -> dict[str, Any]:
    part = seen.part
    if part.kind == "image":
        branch = f"convolutions, after dividing by {part.full_scale:g}"
    elif part.kind == "category":
        branch = f"one-hot, {sum(part.choices):,} inputs"
    else:
        branch = f"vector, {seen.values.shape[1]:,} inputs"
    values = seen.values + np.resize(getattr(seen.space, "start", 0), seen.values.shape[1])
    return {
        "name": seen.name,
        "space": type(seen.space).__name__,
        "shape": list(seen.space.shape or ()),
        "dtype": str(seen.space.dtype),
        "range": [values.min().item(), values.max().item()] if values.size else None,
        "kind": part.kind,
        "branch": branch,
    }


def _picture_shape(game: Game) -> list[int] | None:
    if not game.renders:
        return None
    with closing(game.make_test_envs(1, 0, "rgb_array")) as envs:
        envs.reset(np.ones(1, bool), [0])
        return list(envs.render(0).shape)


def _digest(*plays: RandomPlay) -> list[bytes]:
    """Play some steps of each in turn, and return those of the first."""
    steps = [each.collect(1).rollout for _ in range(COMPARED_STEPS) for each in plays]
    return [each.tobytes() for each in jax.tree.leaves(steps[:: len(plays)])]


def _digest_beside_another(game: Game) -> list[bytes]:
    with closing(RandomPlay(game)) as play, closing(RandomPlay(game)) as other:
        return _digest(play.begin(seed=0), other.begin(seed=1))


def _ask_gymnasium(game: Game) -> list[str] | None:
    """Return the complaints of Gymnasium's own checker, or None for a game that is rlcli's."""
    if type(game) is not GymGame or game.players or (game.compiled and not game.compiled.is_port):
        return None
    complaints = []
    with (
        seeded_globals(0),
        closing(game.make_env()) as env,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        try:
            # Rendering is checked above, and its check of close() would make a second copy.
            check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
        except FAULTS as error:  # it asserts, and passes on whatever the game raises
            complaints.append(str(error) or repr(error))
    said = (re.sub(r"\x1b\[\d+m|WARN: ", "", str(each.message)) for each in caught)
    needed = (each for each in said if "normalized space" not in each)  # rlcli scales actions
    return list(dict.fromkeys([*complaints, *needed]))

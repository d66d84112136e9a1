"""Policies that are no run of rlcli: random play, a user's function, and an ONNX file."""

import inspect
import json
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rlcli import plugins, rl
from rlcli.errors import UserError, file_access, require_extra
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.games.batch import TestEnvs
from rlcli.games.game import Game
from rlcli.plugins import Plugin
from rlcli.plugins.tracebacks import user_code
from rlcli.spaces.observations import map_parts, observed_spaces

RANDOM = "random"
# From one observation, its mask and its player, if it has those, to an action.
Choose = Callable[[Any, Any, Any], Any]


class RandomAgent(NamedTuple):
    """Takes any action that is allowed, with the same chance. It is all that an `Actor` needs."""

    spec: rl.EnvSpec

    @property
    def agent(self) -> Self:
        return self

    def initial_carry(self, rows: int) -> rl.Carry:
        return ()

    def act(self, _: Any, observation: rl.Observation, carry: Any, keys: Any, **mode: Any) -> Any:
        action = jax.vmap(self.spec.actions.sample)(keys, rl.mask_of(observation))
        scores = jnp.zeros((len(keys), self.spec.actions.size))
        return rl.Decision(action, scores, jnp.full(len(keys), jnp.nan))


class FunctionActor:
    """Asks a user's code, one environment at a time. `begin` gives each episode its function."""

    def __init__(self, name: str, spec: rl.EnvSpec, begin: Callable[[], Choose]) -> None:
        self.name, self.spec, self.actions, self.begin = name, spec, spec.actions, begin
        self.shape = jax.eval_shape(spec.actions.zeros).shape

    def initial_carry(self, rows: int) -> rl.Carry:
        """Return whether each row's episode has begun."""
        return np.zeros(rows, bool)

    def on_host(self, _: Any, mode: EvalMode, envs: TestEnvs) -> Callable[..., rl.Decision]:
        functions: dict[int, dict[int | None, Choose]] = {}  # of each row, by player

        def decide(observation: rl.Observation, has_begun: np.ndarray, *_: Any) -> Any:
            masks, actions = rl.mask_of(observation), list[np.ndarray]()
            for row in range(len(has_begun)):
                functions[row] = functions[row] if has_begun[row] else {}
                mask = None if masks is None else masks[row]
                actions.append(self._ask(functions[row], envs.given(row)[0], mask))
            batch = np.array(actions)
            scores = batch if self.actions.continuous else np.zeros((len(batch), self.actions.size))
            return rl.Decision(batch, scores, np.full(len(batch), np.nan), np.ones_like(has_begun))  # type: ignore[arg-type]

        return decide

    def _ask(self, functions: dict[int | None, Choose], seen: Any, mask: Any) -> np.ndarray:
        """Return the function's action in the agents' form."""
        player, who, own = None, self.name, self.actions
        if players := self.spec.players:
            player, seen = players.split(seen)
            who, own = f"{self.name}, as {players.names[player]},", players.actions[player]
            mask = None if mask is None else mask[: own.size]
        with user_code(who, "on an observation"):
            functions[player] = functions.get(player) or self.begin()
            given = functions[player](seen, mask, player)
        action = _checked(given, own, who)
        if own.continuous:
            return np.pad(own.from_env(action), (0, self.actions.size - own.size))  # type: ignore[union-attr]
        action = (action.astype(int).ravel() - own.start).reshape(self.shape)  # type: ignore[union-attr]
        if players and mask is not None and not mask[own.positions(action)].all():  # type: ignore[union-attr]
            legal = ", ".join(np.array(own.names())[mask])
            raise UserError(f"{who} made the illegal move {given}.\nThe legal ones were {legal}.")
        return action


def _checked(given: Any, actions: Any, who: str) -> np.ndarray:
    """Raise `UserError` unless the space holds an action."""
    try:
        exact = np.reshape(given, actions.space.shape)
        with np.errstate(all="ignore"):
            action = exact.astype(actions.space.dtype)
        fits = exact.dtype.kind in "biuf" and (actions.continuous or (action == exact).all())
    except (TypeError, ValueError, OverflowError):
        fits = False
    if not (fits and actions.space.contains(action)):
        raise UserError(f"{who} returned {given!r}, which is not an action of {actions.space}.")
    return action


class UnscaledActions(rl.BoxActions):
    """Actions that reach the game as they were given, with no rounding on a way through -1..1."""

    def to_env(self, action: Any) -> Any:
        return np.asarray(action, self.space.dtype).reshape(*action.shape[:-1], *self.space.shape)

    def from_env(self, action: np.ndarray) -> np.ndarray:
        return action.ravel()


class Baseline(NamedTuple):
    """Such a policy, with the members of a `Policy` that playing needs."""

    name: str
    actor: Any
    game: Game
    weights: Any = ()
    mode: EvalMode = EvalMode()

    @classmethod
    def of(cls, given: Any, game: Game) -> Self:
        """Make it from `random`, the path of an ONNX file, or a function or its name."""
        game, is_random = copy(game), isinstance(given, str) and given == RANDOM
        masked = game.spec.masked if is_random else game.has_mask
        game.observe_as(images=game.spec.images, masked=masked)
        if is_random:
            return cls(RANDOM, Actor(RandomAgent(game.spec)), game)  # type: ignore[arg-type]
        if game.spec.actions.continuous and not game.players:
            game.spec.actions = UnscaledActions(game.spec.actions.space)  # type: ignore[arg-type]
        if is_onnx(given):
            name, begin = Path(given).name, _onnx_file(Path(given), game)
        else:
            plugin = plugins.load(given, "policy")
            name, begin = plugins.short(plugin.name).strip("<>"), _function(plugin, game)
        return cls(name, FunctionActor(name, game.spec, begin), game)


def is_baseline(given: Any) -> bool:
    """Return whether a policy is one of these, and not the path of a run or a checkpoint."""
    if not isinstance(given, str | Path):
        return True
    is_named = isinstance(given, str) and plugins.is_name(given) and not Path(given).exists()
    return given == RANDOM or is_named or is_onnx(given)


def is_onnx(given: Any) -> bool:
    return isinstance(given, str | Path) and Path(given).suffix.lower() == ".onnx"


def _function(plugin: Plugin, game: Game) -> Callable[[], Choose]:
    """A class is made anew for each episode, so its instance may keep a memory."""
    if not callable(plugin.target):
        raise UserError(f"The policy {plugin.name} is not a function of an observation.")

    def begin() -> Choose:
        function: Any = plugin() if isinstance(plugin.target, type) else plugin
        takes = inspect.signature(plugin.target if function is plugin else function).parameters
        players, actions = game.players, game.spec.actions

        def choose(seen: Any, mask: Any, player: Any) -> Any:
            if mask is None and not actions.continuous:
                mask = np.ones((players.actions[player] if players else actions).size, bool)
            known = {"mask": mask} | (
                {"player": (players.keys or players.names)[player]} if players else {}
            )
            return function(seen, **{key: known[key] for key in known.keys() & takes})

        return choose

    return begin


def _onnx_file(path: Path, game: Game) -> Callable[[], Choose]:
    """Take a file of `rlcli export`, or any whose first output is the action for a batch."""
    require_extra("onnx", "An ONNX policy", "onnxruntime")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    with file_access(f"read {path}"):
        content = path.read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no narrower class in common
        raise UserError(f"{path} is not an ONNX model that onnxruntime runs: {error}") from error
    ports = {port.name: port for port in session.get_inputs()}
    seen = [port for name, port in ports.items() if name not in ("mask", "state", "player")]
    spaces = game.players.observation_spaces if game.players else [game.observation_space]
    for space in spaces:
        shapes = [list(part.shape or ()) for part in observed_spaces(space).values()]
        if [port.shape[1:] for port in seen] != shapes:
            takes = ", ".join(f"{port.name} of {port.shape[1:]}" for port in seen)
            raise UserError(f"{path} takes {takes}, and {game.name} gives {space}.")
    first_state = json.loads(session.get_modelmeta().custom_metadata_map.get("initial_state", "0"))

    def begin() -> Choose:
        state = np.array(first_state, np.float32)

        def choose(observation: Any, mask: Any, player: Any) -> Any:
            nonlocal state
            arrays = jax.tree.leaves(map_parts(lambda _, x: np.asarray(x), space, observation))
            values = {port.name: x for port, x in zip(seen, arrays, strict=True)} | {"state": state}
            values["mask"] = np.ones(game.spec.actions.size) if mask is None else mask
            values["player"] = np.array(player or 0)
            feed = {name: values[name].astype(_dtype(port))[None] for name, port in ports.items()}
            action, *others = (output[0] for output in session.run(None, feed))
            state = others[0] if "state" in ports else state
            return action

        return choose

    return begin


def _dtype(port: Any) -> str:
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)

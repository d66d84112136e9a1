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
Choose = Callable[[Any, Any], Any]  # from one observation and its mask, if any, to an action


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
        self.name, self.actions, self.begin = name, spec.actions, begin
        self.shape = jax.eval_shape(spec.actions.zeros).shape

    def initial_carry(self, rows: int) -> rl.Carry:
        """Return whether each row's episode has begun."""
        return np.zeros(rows, bool)

    def on_host(self, _: Any, mode: EvalMode, envs: TestEnvs) -> Callable[..., rl.Decision]:
        functions: dict[int, Choose] = {}

        def decide(observation: rl.Observation, has_begun: np.ndarray, *_: Any) -> Any:
            masks, actions = rl.mask_of(observation), list[np.ndarray]()
            for row in range(len(has_begun)):
                seen, _info = envs.given(row)
                with user_code(self.name, "on an observation"):
                    functions[row] = functions[row] if has_begun[row] else self.begin()
                    action = functions[row](seen, None if masks is None else masks[row])
                actions.append(self._checked(action))
            batch = np.array(actions)
            scores = batch if self.actions.continuous else np.zeros((len(batch), self.actions.size))
            return rl.Decision(batch, scores, np.full(len(batch), np.nan), np.ones_like(has_begun))  # type: ignore[arg-type]

        return decide

    def _checked(self, given: Any) -> np.ndarray:
        """Return an action in the agents' form. Raise `UserError` unless its space holds it."""
        actions: Any = self.actions
        try:
            exact = np.reshape(given, actions.space.shape)
            with np.errstate(all="ignore"):
                action = exact.astype(actions.space.dtype)
            fits = exact.dtype.kind in "biuf" and (actions.continuous or (action == exact).all())
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not (fits and actions.space.contains(action)):
            raise UserError(
                f"{self.name} returned {given!r}, which is not an action of {actions.space}."
            )
        if actions.continuous:
            return action.ravel()
        return (action.astype(int).ravel() - actions.start).reshape(self.shape)


class UnscaledActions(rl.BoxActions):
    """Actions that reach the game as they were given, with no rounding on a way through -1..1."""

    def to_env(self, action: Any) -> Any:
        return np.asarray(action, self.space.dtype).reshape(*action.shape[:-1], *self.space.shape)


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
        if game.spec.actions.continuous:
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
        if "mask" not in takes:
            return lambda seen, _: function(seen)
        if game.spec.actions.continuous or game.has_mask:
            return lambda seen, mask: function(seen, mask=mask)
        return lambda seen, _: function(seen, mask=np.ones(game.spec.actions.size, bool))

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
    space, ports = game.observation_space, {port.name: port for port in session.get_inputs()}
    seen, parts = (
        [x for name, x in ports.items() if name not in ("mask", "state")],
        observed_spaces(space),
    )
    shapes = [list(part.shape or ()) for part in parts.values()]
    if [port.shape[1:] for port in seen] != shapes:
        takes = ", ".join(f"{port.name} of {port.shape[1:]}" for port in seen)
        raise UserError(f"{path} takes {takes}, and {game.name} gives {space}.")
    first_state = json.loads(session.get_modelmeta().custom_metadata_map.get("initial_state", "0"))

    def begin() -> Choose:
        state = np.array(first_state, np.float32)

        def choose(observation: Any, mask: Any) -> Any:
            nonlocal state
            arrays = jax.tree.leaves(map_parts(lambda _, x: np.asarray(x), space, observation))
            values = {port.name: x for port, x in zip(seen, arrays, strict=True)} | {"state": state}
            values["mask"] = np.ones(game.spec.actions.size) if mask is None else mask
            feed = {name: values[name].astype(_dtype(port))[None] for name, port in ports.items()}
            action, *others = (output[0] for output in session.run(None, feed))
            state = others[0] if "state" in ports else state
            return action

        return choose

    return begin


def _dtype(port: Any) -> str:
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)

"""What hindsight replay needs of a goal game, whether that is written in Python or in JAX."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict
from jaxtyping import Array

from rlcli import rl
from rlcli.errors import UserError
from rlcli.games.game import Game
from rlcli.games.goal_rules import GoalRules, Rule
from rlcli.games.infos import UNKNOWN, Info, InfoLog, NotKeptError, unpack
from rlcli.games.jax_game import JaxEnv, JaxGame
from rlcli.spaces.goals import ACHIEVED, DESIRED, GoalSteps, has_goals

CHECKED_STEPS = 200  # before the run, which then checks each of its own
# A goal that is rounded to 32 bits may cross a threshold, so this many wrong rewards are let pass.
ROUNDED_STEPS, ROUNDED_SHARE = 2, 1e-4


def goals_of(game: Game, play: Callable[[int], Any]) -> GoalRules:
    """Return what hindsight needs, or raise `UserError`. `play` collects so many random steps."""
    if game.resets_itself:
        raise UserError(
            f"--hindsight needs each step's own info, and {game.name} is a vector environment.\n"
            "Give rlcli one environment."
        )
    space = game.observation_space
    if not has_goals(space):
        raise UserError(
            f"--hindsight needs a goal game, and {game.name} observes {space}.\n"
            f"Its observation must be a Dict with the keys {ACHIEVED} and {DESIRED}."
        )
    assert isinstance(space, Dict)
    achieved, desired = (game.spec.parts[key] for key in (ACHIEVED, DESIRED))
    if isinstance(desired, dict) or achieved != desired:
        raise UserError(
            f"--hindsight puts an {ACHIEVED} in the place of the {DESIRED}, and {game.name} has "
            f"{space[ACHIEVED]} and {space[DESIRED]}.\nMake each one array, of the same space."
        )
    game.spec.keeps_infos = True
    played = play(CHECKED_STEPS)
    env = game.make_env()
    rules: GoalRules
    if isinstance(inner := env.unwrapped, JaxEnv) and hasattr(inner.game, "compute_reward"):
        rules = JaxRules(game, inner.game)
    elif env.has_wrapper_attr("compute_reward"):
        rules = PythonRules(game, env.get_wrapper_attr)
    else:
        raise UserError(
            f"--hindsight needs the method compute_reward, which {game.name} lacks.\n"
            f"Add compute_reward({ACHIEVED}, {DESIRED}, info), for batches of goals."
        )
    rules.try_on(played.rollout, [steps.infos[0] for steps in played.steps])
    return rules


def check_rewards(spec: rl.EnvSpec, state: Any, step: int) -> None:
    """Raise `UserError` if the real rewards in an agent's replay were not `compute_reward`'s."""
    if not isinstance(spec.goals, GoalRules):
        return
    for record in filter(None, (replay.goals for replay in _replays(state))):
        counts = np.ravel(record.wrong_rewards)  # of each seed
        if counts.max() > ROUNDED_STEPS + ROUNDED_SHARE * step:
            raise spec.goals.disagreement(
                *np.reshape(record.wrong_example, (-1, 2))[counts.argmax()]
            )


class PythonRules(GoalRules):
    """Rules that a compiled program calls back. A replay holds the numbers of a log's infos."""

    @property
    def no_info(self) -> Any:
        return np.int32(-1)

    def __init__(self, game: Game, method: Callable[[str], Rule]) -> None:
        super().__init__(game, method)
        self.log, self.in_use = InfoLog(1), threading.Lock()  # by the collector, or the learner

    def start(self, state: Any, rollout_size: int) -> None:
        slots = max((replay.played.size for replay in _replays(state)), default=0)
        self.log = InfoLog(slots + 2 * rollout_size)  # the collector may be ahead of the replay

    def snapshot(self) -> bytes:
        return self.log.snapshot()

    def restore(self, saved: bytes) -> None:
        self.log.restore(saved)

    def outcome(self, achieved: Array, desired: Array, info: Array) -> tuple[Array, Array]:
        result = jax.ShapeDtypeStruct(info.shape, np.float32)
        return jax.pure_callback(
            self._of_stored, (result, result), achieved, desired, info, vmap_method="sequential"
        )

    def keep(self, rollout: rl.Rollout, packed: Sequence[bytes]) -> rl.Rollout:
        info = self._info_of(packed)
        steps = self._judge(rollout, info, partial(self._where_known, strict=True))
        numbers = self.log.add([each.trimmed() for each in info])
        return _with_goals(rollout, steps._replace(info=numbers))

    def _info_of(self, packed: Sequence[bytes]) -> np.ndarray:
        return np.fromiter(map(Info.of, packed), object)

    def _row_by_row(self, rule: Rule, achieved: Any, desired: Any, info: Any) -> Any:
        return [np.asarray(flag).item() for flag in map(rule, achieved, desired, info)]

    def _of_stored(self, achieved: Any, desired: Any, numbers: Any) -> tuple[Any, ...]:
        achieved, desired = (
            np.asarray(x).reshape(numbers.size, *x.shape[2:]) for x in (achieved, desired)
        )
        info = self._info_of(list(map(self.log.get, np.asarray(numbers).ravel().tolist())))
        return tuple(self._where_known(achieved, desired, info).reshape(2, *numbers.shape))

    def _where_known(self, achieved: Any, desired: Any, info: Any, strict: bool = False) -> Any:
        """Apply the rules, and give NaN where they need an `info` that was not kept."""
        outcome = np.full((2, len(info)), np.nan, np.float32)
        known = np.array([each.packed != UNKNOWN for each in info])
        for rows in filter(np.any, (known, ~known)):
            try:
                with self.in_use:
                    outcome[:, rows] = self._apply(achieved[rows], desired[rows], info[rows])
            except NotKeptError:
                if strict and rows is known:
                    raise
        return outcome


class JaxRules(GoalRules):
    """Rules that are traced. Their `info` is the game's metrics, which a replay holds."""

    def __init__(self, game: Game, rules: JaxGame) -> None:
        super().__init__(game, partial(getattr, rules))
        self.metrics = lambda state: jax.tree.map(jnp.asarray, dict(rules.metrics(state)))
        shapes = jax.eval_shape(lambda: self.metrics(rules.reset(jax.random.key(0))))
        self.types = {name: shape.dtype for name, shape in shapes.items()}
        self.judged = jax.jit(self._judged)

    @property
    def no_info(self) -> Any:
        return np.False_, {name: np.zeros((), dtype) for name, dtype in self.types.items()}

    def try_on(self, rollout: rl.Rollout, packed: Sequence[bytes]) -> None:
        super().try_on(jax.device_put(rollout), packed)
        with suppress(UserError):  # rules that do without an info need none to be kept
            self._apply(goals := jnp.asarray(self.far_apart), goals, Info.of(UNKNOWN))
            self.types = {}

    def outcome(self, achieved: Array, desired: Array, info: Any) -> tuple[Array, Array]:
        flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (achieved, desired, info))
        return jax.tree.map(lambda x: x.reshape(achieved.shape[:2]), self._where_known(*flat))

    def keep(self, rollout: rl.Rollout, packed: Sequence[bytes]) -> rl.Rollout:
        known = np.array([each != UNKNOWN for each in packed])
        steps = self.judged(rollout, (known, self._info_of(packed)))
        return _with_goals(rollout, jax.device_get(steps))

    def with_states(self, step: rl.Rollout, states: Any) -> rl.Rollout:
        """Return one compiled step of each environment with its `goals`, given where it led."""
        metrics = jax.vmap(self.metrics)(states)
        kept = {name: metrics[name].astype(dtype) for name, dtype in self.types.items()}
        return _with_goals(step, self._judged(step, (jnp.ones(len(step.reward), bool), kept)))

    def _info_of(self, packed: Sequence[bytes]) -> dict[str, Any]:
        infos: list[Any] = [unpack(each) if each != UNKNOWN else {} for each in packed]
        return {
            name: np.array([info.get(name, 0) for info in infos], dtype)
            for name, dtype in self.types.items()
        }

    def _row_by_row(self, rule: Rule, achieved: Any, desired: Any, info: Any) -> Any:
        return jax.vmap(rule)(achieved, desired, info)

    def _judged(self, rollout: rl.Rollout, info: Any) -> GoalSteps:
        return self._judge(rollout, info, self._where_known)._replace(info=info)

    def _where_known(self, achieved: Array, desired: Array, info: Any) -> Any:
        known, metrics = info
        outcome = self._apply(achieved, desired, metrics)
        return jax.tree.map(lambda x: jnp.where(known, x, jnp.nan), outcome) if metrics else outcome


def _with_goals(rollout: rl.Rollout, flat: GoalSteps) -> rl.Rollout:
    return rollout._replace(goals=jax.tree.map(lambda x: x.reshape(rollout.reward.shape), flat))


def _replays(state: Any) -> list[rl.Replay]:
    leaves = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, rl.Replay))
    return [leaf for leaf in leaves if isinstance(leaf, rl.Replay)]

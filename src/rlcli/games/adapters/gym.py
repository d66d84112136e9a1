"""Any Gymnasium environment as a game, with the user's wrappers around it."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from rlcli import plugins
from rlcli.errors import UserError
from rlcli.games import arguments, masks, registry
from rlcli.games.adapters import mujoco
from rlcli.games.batch import Env
from rlcli.games.built_in.classic import TWINS
from rlcli.games.compiled import CompiledGame
from rlcli.games.game import Game
from rlcli.games.global_random import global_state, seeded_globals
from rlcli.games.gym_envs import CheckedEnv
from rlcli.games.jax_game import JaxEnv
from rlcli.games.random_play import first_action
from rlcli.games.registration import BUILT_IN
from rlcli.games.registry import Registration
from rlcli.plugins import Plugin
from rlcli.plugins.importing import import_user_module
from rlcli.plugins.sources import source_digests
from rlcli.plugins.tracebacks import user_code
from rlcli.settings.columns import column_of
from rlcli.settings.fields import Model

# Many games draw with pygame, which would greet the user and look for a sound card.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

PLUMBING = (CheckedEnv, OrderEnforcing, TimeLimit)
KEEP_OBSERVATIONS = (*PLUMBING, gymnasium.RewardWrapper, gymnasium.ActionWrapper)


class GymGame(Game):
    """The game that a registration makes. One environment is made at once, to learn its spaces."""

    def __init__(
        self,
        name: str,
        registration: Registration,
        args: Mapping[str, Any],
        metrics: Sequence[str] = (),
        wrappers: Sequence[Plugin] = (),
    ) -> None:
        self.name, self.registration, self.wrappers = name, registration, wrappers
        self.make_args = arguments.restored(args)
        self.args = arguments.storable(self.make_args)
        self.is_registered = gymnasium.registry.get(registration.id) is registration
        self.metric_keys, self.reward_threshold = metrics, registration.reward_threshold
        with seeded_globals(0), closing(self.make_env()) as env:
            self._describe(env)
            # What is wrong from the first step on is found before the run has a folder.
            env.reset(seed=1)
            before = global_state()
            _, info = env.reset(seed=0)
            self.offers_mask = not self.spec.actions.continuous and masks.offers_mask(env, info)
            env.step(first_action(env, info, self.spec))
            # Episodes that seed or draw from a global generator would each depend on the others.
            self.interleaves = global_state() == before
            if isinstance(inner := env.unwrapped if wrappers else _inside(env, PLUMBING), JaxEnv):
                self._adopt(inner)
            elif _has_twin(registration, args) and not (metrics or wrappers):
                twin = TWINS[registration.id]()
                self.compiled = CompiledGame(twin, self.spec, self.max_steps, is_twin=True)
        self.metric_names = tuple(dict.fromkeys(map(column_of, self.metric_keys)))

    @property
    def is_users(self) -> bool:
        """Whether any of it is code that neither Gymnasium nor rlcli brings."""
        return bool(self.wrappers) or not registry.is_gymnasiums(self.registration)

    @property
    def protocol(self) -> str:
        limit = f"at most {self.max_steps:,} steps" if self.max_steps else "no time limit"
        given = (f"{key}={value}" for key, value in arguments.restored(self.args).items())
        return ", ".join([self.registration.id, limit, *given, *self._wrapper_names()])

    def make_env(self, render_mode: str | None = None) -> CheckedEnv:
        args = arguments.restored(self.make_args)
        args |= {"render_mode": render_mode} if render_mode else {}
        mujoco.redirect_warnings(str(self.registration.entry_point))
        env = registry.make(self.registration, args)
        if env.render_mode and mujoco.is_mujoco(env):
            mujoco.choose_backend()
            mujoco.follow_robot(env, args)
        for wrapper in self.wrappers:
            with user_code(f"The wrapper {wrapper.name}", "as it was made"):
                env = wrapper(env)
            if not isinstance(env, gymnasium.Env):
                raise UserError(f"The wrapper {wrapper.name} must return an environment.")
        return CheckedEnv(env, plugins.short(self.name), self.metric_keys)

    def _checked_env(self) -> CheckedEnv:
        where, _, wanted = self.name.rpartition(":")
        if where and wanted not in gymnasium.registry and self.is_registered:
            import_user_module(where)  # a worker has yet to, and one id may be made from another
        return self.make_env()

    def _describe(self, env: CheckedEnv) -> None:
        """Read the spaces and the limits from an environment."""
        self.observation_space, self.action_space = env.observation_space, env.action_space
        fps = env.metadata.get("render_fps")
        self.steps_per_second = (
            float(fps) if isinstance(fps, Real) and float(fps) > 0 else Game.steps_per_second
        )
        self.renders = "rgb_array" in env.metadata.get("render_modes", ())
        self.max_steps = env.spec.max_episode_steps if env.spec else None
        # Only frames that reach the agent as the game stacked them can be stored once each.
        kept = _inside(env, KEEP_OBSERVATIONS if self.wrappers else PLUMBING)
        self.frames = getattr(kept, "stacked_frames", 0)
        makers = registry.maker_of(self.registration), *(each.target for each in self.wrappers)
        self.sources = source_digests([*map(type, _layers(env)), *makers])
        self.simulator = "mujoco" if mujoco.is_mujoco(env) else None
        meanings: Sequence[str] = getattr(env.unwrapped, "get_action_meanings", list)()
        if (len(set(meanings)),) == self.spec.actions.choices:
            self.action_names = tuple(map(str, meanings))

    def _adopt(self, env: JaxEnv) -> None:
        """Take from a JAX game all that a Gymnasium environment does not tell."""
        if (unknown := set(self.metric_keys) - set(env.metric_names)) and not self.wrappers:
            raise UserError(
                f"{self.name} has no metric {min(unknown)}. All that it has are logged."
            )
        rules, self.metric_keys = env.game, (*env.metric_names, *sorted(unknown))
        self.max_steps = min(filter(None, (self.max_steps, rules.max_steps)), default=None)
        self.compiled = None if self.wrappers else CompiledGame(rules, self.spec, self.max_steps)
        if self.name in BUILT_IN and isinstance(options := getattr(rules, "args", None), Model):
            self.args = {**self.args, **options.model_dump(mode="json")}

    def _wrapper_names(self) -> list[str]:
        return [plugins.short(wrapper.name) for wrapper in self.wrappers]


class WrappedGame(GymGame):
    """A game with environments of its own making, as Atari has, under the user's wrappers."""

    def __init__(self, game: Game, wrappers: Sequence[Plugin]) -> None:
        registration = Registration("Wrapped", lambda **mode: game.make_env(**mode))
        super().__init__(game.name, registration, {}, game.metric_names, wrappers)
        self.game, self.args, self.watched = game, game.args, game.watched
        self.max_steps = min(filter(None, (self.max_steps, game.max_steps)), default=None)
        self.reward_threshold = game.reward_threshold

    @property
    def protocol(self) -> str:
        return ", ".join([self.game.protocol, *self._wrapper_names()])

    def callbacks(self) -> Sequence[Any]:
        return self.game.callbacks()

    def use_copies(self, runs: Sequence[Path], changed: Collection[str]) -> None:
        self.game.use_copies(runs, changed)


def _has_twin(registration: Registration, args: Mapping[str, Any]) -> bool:
    """Return whether it is a classic game as Gymnasium makes it, and not a user's by that id."""
    is_theirs = str(registration.entry_point).startswith("gymnasium.envs.classic_control.")
    is_plain = not (registration.kwargs or registration.additional_wrappers)
    is_plain &= args.keys() <= {"max_episode_steps"}
    return registration.id in TWINS and is_theirs and is_plain


def _layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper, the environment inside them, and any JAX game inside that."""
    yield env
    if isinstance(env, gymnasium.Wrapper | JaxEnv):
        yield from _layers(env.game if isinstance(env, JaxEnv) else env.env)


def _inside(env: Env, wrappers: tuple[type, ...]) -> Env:
    """Return the first layer that is none of these wrappers."""
    while isinstance(env, gymnasium.Wrapper) and isinstance(env, wrappers):
        env = env.env
    return env

"""Any Gymnasium environment as a game, with the user's wrappers around it."""

import os
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from functools import cached_property, reduce
from itertools import chain, count, islice
from numbers import Real
from operator import getitem
from pathlib import Path
from typing import Any, cast

import gymnasium
import jax
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from rlcli import plugins
from rlcli.errors import UserError
from rlcli.games import arguments, registry
from rlcli.games.adapters import mujoco
from rlcli.games.adapters.pettingzoo import random_turns, relations_in
from rlcli.games.batch import Env
from rlcli.games.built_in.classic import PORTS
from rlcli.games.compiled import CompiledEnvs
from rlcli.games.copies import Copies, Copy
from rlcli.games.game import Game
from rlcli.games.jax_game import JaxEnv, JaxPlayersGame
from rlcli.games.reader import MASK_KEY, MASK_METHOD, SHAPED_RETURN
from rlcli.games.registration import BUILT_IN
from rlcli.games.registry import Registration
from rlcli.games.turns import Turns
from rlcli.games.wrappers import add_meter, keep_mask_in_sight, layers, without_normalisers
from rlcli.plugins import Plugin
from rlcli.plugins.sources import may_use_random, source_digests
from rlcli.plugins.tracebacks import FAULTS, user_code
from rlcli.settings.columns import column_of
from rlcli.settings.fields import Model
from rlcli.spaces.observations import LEAVES, inner_spaces
from rlcli.spaces.players import Relations

# Many games draw with pygame, which would greet the user and look for a sound card.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

PLUMBING = (OrderEnforcing, TimeLimit)
KEEP_OBSERVATIONS = (*PLUMBING, gymnasium.RewardWrapper, gymnasium.ActionWrapper)


class GymGame(Game):
    """The game that a registration makes. `describe` makes one environment, to learn its spaces.

    A game that is taken `as_is` keeps its normalisers, and its text may change.
    """

    def __init__(
        self,
        name: str,
        registration: Registration,
        args: Mapping[str, Any],
        metrics: Sequence[str] = (),
        wrappers: Sequence[Plugin] = (),
        as_is: bool = False,
    ) -> None:
        self.name, self.registration, self.wrappers, self.as_is = (
            name,
            registration,
            wrappers,
            as_is,
        )
        self.make_args = arguments.restored(args)
        self.args = arguments.storable(self.make_args)
        self.is_registered = gymnasium.registry.get(registration.id) is registration
        self.metric_keys, self.reward_threshold = metrics, registration.reward_threshold
        self.normalisers: set[str] = set()

    def describe(self) -> None:
        with closing(self.copy(self.make_env, seed=0)) as copy:
            env, (observation, info) = copy.env, copy.reset(seed=0)
            self.observation_space, self.action_space = env.observation_space, env.action_space
            if isinstance(inner := env.unwrapped, Turns | JaxEnv) and inner.players:
                self._adopt_players(inner)
            # Only frames that reach the agent as the game stacked them can be stored once each.
            kept = _inside(env, KEEP_OBSERVATIONS if self.wrappers else PLUMBING)
            self.frames = getattr(kept, "stacked_frames", 0)
            inner = env.unwrapped if self.wrappers else _inside(env, PLUMBING)
            if isinstance(inner, JaxEnv):
                self._adopt_metrics(inner)
            self._describe(copy, observation, offers_mask=MASK_KEY in info or copy.has(MASK_METHOD))
            if (
                self.is_users
                and self.spec.actions.choices
                and not (self.has_mask or isinstance(inner, JaxEnv))
            ):
                with suppress(*FAULTS):  # it may give one only once it has stepped
                    first = self.spec.actions.to_env(
                        np.zeros(jax.eval_shape(self.spec.actions.zeros).shape, int)
                    )
                    self.offers_mask = MASK_KEY in copy.step(first)[4]
        if isinstance(inner, JaxEnv):
            self._adopt(inner)
        elif _has_port(self.registration, self.args) and not (self.metric_keys or self.wrappers):
            port = PORTS[self.registration.id]()
            self.compiled = CompiledEnvs(port, self.spec, self.max_steps, is_port=True)

    @cached_property
    def relations(self) -> Relations:
        if not self.players:
            return Relations()
        with closing(self.copy(self.make_env, seed=0)) as copy:
            if isinstance(env := copy.env.unwrapped, JaxEnv):
                return cast(JaxPlayersGame, env.game).relations
            return copy.run("in random play", relations_in, env)

    def training_copies(self, seeds: Sequence[int]) -> Copies:
        copies = super().training_copies(seeds)
        for copy in copies.copies.values():
            if isinstance(copy.env.unwrapped, Turns):
                copy.env.unwrapped.last_looks = True
        return copies

    @property
    def follows_seed(self) -> bool:
        return not self.is_users

    @property
    def is_users(self) -> bool:
        """Whether any of it is code that neither Gymnasium nor rlcli brings."""
        return bool(self.wrappers) or not registry.is_gymnasiums(self.registration)

    @property
    def protocol(self) -> str:
        limit = f"at most {self.max_steps:,} steps" if self.max_steps else "no time limit"
        given = (f"{key}={value}" for key, value in arguments.restored(self.args).items())
        return ", ".join([self.registration.id, limit, *given, *self._wrapper_names()])

    def make_env(self, render_mode: str | None = None) -> Env:
        return self._make(render_mode)

    def _make(self, render_mode: str | None, count: int | None = None) -> Any:
        """Make one environment or, given a `count`, a vector environment."""
        args = arguments.restored(self.make_args)
        args |= {"render_mode": render_mode} if render_mode else {}
        mujoco.redirect_warnings(str(self.registration.entry_point))
        env = registry.make(self.registration, args, count)
        if env.render_mode and mujoco.is_mujoco(env):
            mujoco.choose_backend()
            mujoco.follow_robot(env, args)
        kind, games_own = VectorEnv if count else gymnasium.Env, list(layers(env))
        for wrapper in self.wrappers:
            with user_code(f"The wrapper {wrapper.name}", "as it was made"):
                env = wrapper(env)
            if not isinstance(env, kind):
                wanted = "a vector environment" if count else "an environment"
                raise UserError(f"The wrapper {wrapper.name} must return {wanted}.")
        env = env if self.as_is else without_normalisers(env, self.normalisers)
        add_meter(env, games_own)
        if not count:
            keep_mask_in_sight(env)
        return env

    def _describe(self, copy: Copy, observation: Any, *, offers_mask: bool) -> None:
        """Read all but the spaces from an environment, and from its first observation."""
        env = copy.env
        self.offers_mask = offers_mask and not self.spec.actions.continuous
        self.metric_names = tuple(dict.fromkeys(map(column_of, self.metric_keys)))
        self.metric_names += (SHAPED_RETURN,) * bool(copy.meter)
        self.reader(1).parts(observation, 0)
        spaces = () if self.as_is else inner_spaces(self.observation_space)
        with user_code(self.name, "to give every part of its observation"):
            self.constants = {
                path: deepcopy(reduce(getitem, path, observation))
                for path, space in spaces
                if not isinstance(space, LEAVES)
            }
        fps = env.metadata.get("render_fps")
        self.steps_per_second = (
            float(fps) if isinstance(fps, Real) and float(fps) > 0 else Game.steps_per_second
        )
        self.renders = "rgb_array" in env.metadata.get("render_modes", ())
        self.renders_text = "ansi" in env.metadata.get("render_modes", ())
        self.max_steps = env.spec.max_episode_steps if env.spec else None
        makers = registry.maker_of(self.registration), *(each.target for each in self.wrappers)
        code = [*map(type, _parts_of(env)), *makers]
        self.sources, self.uses_random = source_digests(code), may_use_random(code)
        self.simulator = "mujoco" if mujoco.is_mujoco(env) else None
        meanings: Sequence[str] = getattr(env.unwrapped, "get_action_meanings", list)()
        if (len(set(meanings)),) == self.spec.actions.choices:
            self.action_names = tuple(map(str, meanings))

    def _adopt_players(self, env: Any) -> None:
        if self.wrappers:
            raise UserError(
                f"{self.name} has several players, and --wrapper is for one.\n"
                "Wrap it in a function of your own, and give that as the --game."
            )
        if isinstance(env, Turns):  # a mask may come only with a later turn
            turns = chain.from_iterable(random_turns(env, seed, seed) for seed in count())
            deque(islice(turns, 20 * len(env.players)), maxlen=0)
        self.players, self.has_fillers = env.players, isinstance(env, Turns)
        self.metric_keys = *self.metric_keys, *env.players.return_names

    def _adopt_metrics(self, env: JaxEnv) -> None:
        if (unknown := set(self.metric_keys) - set(env.metric_names)) and not self.wrappers:
            raise UserError(
                f"{self.name} has no metric {min(unknown)}. All that it has are logged."
            )
        self.metric_keys = *env.metric_names, *sorted(unknown)

    def _adopt(self, env: JaxEnv) -> None:
        """Take from a JAX game all that a Gymnasium environment does not tell."""
        rules = env.game
        self.max_steps = min(filter(None, (self.max_steps, rules.max_steps)), default=None)
        self.compiled = None if self.wrappers else CompiledEnvs(rules, self.spec, self.max_steps)
        if self.name in BUILT_IN and isinstance(options := getattr(rules, "args", None), Model):
            self.args = {**self.args, **options.model_dump(mode="json")}

    def _wrapper_names(self) -> list[str]:
        return [plugins.short(wrapper.name) for wrapper in self.wrappers]


class WrappedGame(GymGame):
    """A game with environments of its own making, as Atari has, under the user's wrappers."""

    def __init__(self, game: Game, wrappers: Sequence[Plugin], as_is: bool) -> None:
        registration = Registration("Wrapped", lambda **mode: game.make_env(**mode))
        super().__init__(game.name, registration, {}, game.metric_names, wrappers, as_is)
        self.game, self.args, self.watched = game, game.args, game.watched

    def describe(self) -> None:
        super().describe()
        game = self.game
        self.max_steps = min(filter(None, (self.max_steps, game.max_steps)), default=None)
        self.reward_threshold = game.reward_threshold

    @property
    def protocol(self) -> str:
        return ", ".join([self.game.protocol, *self._wrapper_names()])

    def callbacks(self) -> Sequence[Any]:
        return self.game.callbacks()

    def use_copies(self, runs: Sequence[Path], changed: Collection[str]) -> None:
        self.game.use_copies(runs, changed)


def _has_port(registration: Registration, args: Mapping[str, Any]) -> bool:
    """Return whether it is a classic game as Gymnasium makes it, and not a user's by that id."""
    is_theirs = str(registration.entry_point).startswith("gymnasium.envs.classic_control.")
    is_plain = not (registration.kwargs or registration.additional_wrappers)
    is_plain &= args.keys() <= {"max_episode_steps"}
    return registration.id in PORTS and is_theirs and is_plain


def _parts_of(env: Any) -> Iterator[Any]:
    """Yield each wrapper, the environment inside them, and any games inside that."""
    yield from layers(env)
    if isinstance(inner := env.unwrapped, JaxEnv):
        yield inner.game
    if isinstance(inner, Turns):
        yield from (inner.game, inner.game.unwrapped)
    if isinstance(inner, gymnasium.vector.SyncVectorEnv):
        yield from _parts_of(inner.envs[0])


def _inside(env: Env, wrappers: tuple[type, ...]) -> Env:
    """Return the first layer that is none of these wrappers."""
    while isinstance(env, gymnasium.Wrapper) and isinstance(env, wrappers):
        env = env.env
    return env

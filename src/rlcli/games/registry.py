"""Finding an id in Gymnasium's registry, and making its environment."""

import inspect
import re
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator
from gymnasium.error import DependencyNotInstalled
from gymnasium.vector import VectorEnv

from rlcli.errors import UserError
from rlcli.games import turns
from rlcli.games.jax_game import JaxGame
from rlcli.plugins import Plugin, short
from rlcli.plugins.importing import missing_module
from rlcli.plugins.tracebacks import FAULTS, user_traceback

ALE_ID = r"ale_py\S* (ALE/.*|\w+-v[04])"
EXTRAS = {"box2d": "gymnasium[box2d]", "mujoco": "gymnasium[mujoco]"}  # by Gymnasium's subpackage


def ids() -> list[str]:
    return sorted(each.id for each in _registrations())


def find(wanted: str, prefix: str = "") -> Registration | None:
    """Look an id up. Letter case is free, and no version means the newest."""
    stem = re.sub(r"-v\d+$", "", wanted.lower())
    versions = [each for each in _registrations() if re.sub(r"-v\d+$", "", each.id).lower() == stem]
    versions.sort(key=lambda each: (each.id == wanted, each.version or 0), reverse=True)
    for each in versions:
        if wanted.lower() in (each.id.lower(), stem):
            return each
    if versions:
        raise UserError(f"Gymnasium has no {wanted}.\nUse {prefix}{versions[0].id}.")
    return None


def is_gymnasiums(registration: Registration) -> bool:
    """Return whether the id is one that Gymnasium or rlcli brings, and not a user's."""
    return str(registration.entry_point).startswith(("gymnasium.", "rlcli."))


def registration_of(plugin: Plugin) -> Registration:
    """Describe a user's class or function as `gymnasium.register` would, without registering it."""
    if plugin.is_class_of(JaxGame):
        plugin = plugin._replace(target=plugin.target.as_env)

    is_batch = plugin.is_class_of(VectorEnv) or (
        not plugin.is_class_of(gymnasium.Env) and "num_envs" in _parameters(plugin.target)
    )

    def make(render_mode: str | None = None, **args: Any) -> Any:
        takes_mode = "render_mode" in _parameters(plugin.target)
        env = plugin(**args, **({"render_mode": render_mode} if render_mode and takes_mode else {}))
        if isinstance(env, turns.kinds()):
            if render_mode and not takes_mode:
                env.unwrapped.render_mode = render_mode  # type: ignore[attr-defined]
            return turns.Turns(env, short(plugin.name))
        if not isinstance(env, VectorEnv if is_batch else gymnasium.Env):
            raise UserError(
                f"The game {plugin.name} must return a gymnasium.Env or, if it takes num_envs, a "
                f"gymnasium.vector.VectorEnv, not {env!r}."
            )
        if render_mode and not takes_mode:
            env.unwrapped.render_mode = render_mode
        return env

    vars(make)["maker"] = plugin.target
    name = re.sub(r"\W", "", re.split(r"[:.]", plugin.name.partition("(")[0])[-1])
    return Registration(name, vector_entry_point=make) if is_batch else Registration(name, make)


def maker_of(registration: Registration) -> Any:
    """Return the class or function that makes the game, or None. `make` tells what is wrong."""
    maker: Any = registration.entry_point or registration.vector_entry_point
    with suppress(*FAULTS):
        return load_env_creator(maker) if isinstance(maker, str) else getattr(maker, "maker", maker)
    return None


def make(registration: Registration, args: Mapping[str, Any], count: int | None = None) -> Any:
    """Make an environment, or a vector environment of `count`.

    Gymnasium's checker is left out: rlcli refuses what matters itself.
    """
    name = registration.id
    try:
        with warnings.catch_warnings(action="ignore"):
            env: Any = (
                gymnasium.make_vec(registration, count, "vector_entry_point", **args)
                if count
                else gymnasium.make(registration, **{**args, "disable_env_checker": True})
            )
    except UserError:
        raise
    except DependencyNotInstalled as error:
        extras = (extra for key, extra in EXTRAS.items() if key in str(registration.entry_point))
        remedy = next((f"Install it: pip install '{extra}'" for extra in extras), str(error))
        raise UserError(f"{name} needs a package that is missing.\n{remedy}") from error
    except ModuleNotFoundError as error:
        raise missing_module(name, error) from error
    except FAULTS as error:
        refused = [key for key in args if f"unexpected keyword argument '{key}'" in str(error)]
        if refused == ["render_mode"]:
            raise UserError(
                f"{name} cannot be asked for a picture: its __init__ takes no render_mode.\n"
                "Add the argument render_mode=None, and keep it as self.render_mode."
            ) from error
        if count and "unexpected keyword argument 'num_envs'" in str(error):
            raise UserError(f"{name} must take the size of its batch as num_envs.") from error
        if refused:
            raise UserError(f"{name} has no game argument {refused[0]!r}.") from error
        raise user_traceback(error, name, "as it was made") from error
    if count and getattr(env, "num_envs", None) != count:
        raise UserError(
            f"{name} was made with num_envs={count}, and its num_envs is "
            f"{getattr(env, 'num_envs', 'missing')}.\nKeep that argument: --envs sets it."
        )
    for space in (f"{'single_' * bool(count)}{kind}_space" for kind in ("observation", "action")):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise UserError(f"{name} has no {space}.\nSet it to one of gymnasium.spaces.")
    return env


def _parameters(function: Any) -> Collection[str]:
    with suppress(TypeError, ValueError):  # not all that is callable tells its signature
        return inspect.signature(function).parameters
    return ()


def _registrations() -> list[Registration]:
    """Return all but those of ale-py, whose games have a pipeline of their own."""
    every = gymnasium.registry.values()
    return [each for each in every if not re.fullmatch(ALE_ID, f"{each.entry_point} {each.id}")]

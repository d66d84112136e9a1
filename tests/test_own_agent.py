"""A mistake in a user's agent is named before a run begins."""

from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Discrete

import rlcli
from rlcli import UserError, rl
from rlcli.settings import Settings


class Linear(nn.Module):
    @nn.compact
    def __call__(self, inputs, train):
        return nn.Dense(2)(inputs)


class Idle:
    """The least that an agent holds."""

    Settings = Settings
    action_spaces = (rl.DiscreteActions,)
    on_policy = True

    def __init__(self, settings, spec, torso):
        self.settings, self.spec = settings, spec

    def init(self, key, weights=None):
        normaliser = rl.Normaliser.from_settings(self.settings, self.spec)
        return rl.TrainState(weights or rl.init_weights(Linear(), key, normaliser), (), key)

    def act(self, weights, observation, carry, keys, *, epsilon, sample):
        q = rl.forward(Linear(), weights, observation)
        return rl.Decision(q.argmax(axis=-1), q, q.max(axis=-1))

    def update(self, state, rollout, step):
        return state, {}


def decides(**changes):
    return {"act": lambda *args, **kwargs: Idle.act(*args, **kwargs)._replace(**changes)}


def branches_on_gamma(self, state, rollout, step):
    return state, {} if self.settings.gamma else None


MISTAKES = {
    "settings": ({"Settings": dict}, "Settings must be a subclass of rlcli.settings.Settings"),
    "spaces": (
        {"action_spaces": (Discrete,)},
        "some of: rl.DiscreteActions, rl.MultiDiscreteActions",
    ),
    "one space": ({"action_spaces": rl.DiscreteActions}, "action_spaces must be a tuple"),
    "other space": ({"action_spaces": (rl.BoxActions,)}, "needs a bounded Box"),
    "one name": ({"hyperparameters": "gamma"}, "hyperparameters must be a tuple of names"),
    "misspelt": ({"hyperparameters": ("gama",)}, "(?s)hyperparameter 'gama'.*gamma"),
    "no number": ({"hyperparameters": ("stop_at",)}, "stop_at is None, and only a number"),
    "no scope": ({"presets": {"default": {"envs": 2}}}, "a table of settings for each scope"),
    "constructor": ({"__init__": lambda self: None}, "(?s)failed as it was made.*TypeError"),
    "init fails": ({"init": lambda *_: 1 / 0}, r"(?s)in init\(\).*test_own_agent.py.*ZeroDivision"),
    "no weights": ({"init": lambda *_: {}}, "needs a field `weights`"),
    "act fails": ({"act": lambda *_, **__: 1 / 0}, r"(?s)in act\(\).*ZeroDivisionError"),
    "no decision": ({"act": lambda *_, **__: 0}, r"rl.Decision\(action, scores, value\)"),
    "action": (decides(action=jnp.zeros(3)), r"action is float32\[3\], where int32\[3\] belongs"),
    "value": (decides(value=0.0), r"for 3 observations: value is float32\[\], where float32\[3\]"),
    "carry": (decides(carry=0), r"carry is int32\[\], where nothing belongs"),
    "extras": (decides(extras=jnp.zeros(2)), r"extras is float32\[2\], where float32\[3\] belongs"),
    "no figures": ({"update": lambda _, state, *__: state}, "its state and a dict of figures"),
    "figure": ({"update": lambda _, state, *__: (state, {"=x": 1})}, "figure '=x' must be named"),
    "state": (
        {"update": lambda _, state, *__: (state._replace(key=None), {})},
        "a state like the one that it was given: key is missing",
    ),
    "branch": (
        {"update": branches_on_gamma, "hyperparameters": ("gamma",)},
        r"(?s)in update\(\).*in branches_on_gamma.*TracerBoolConversionError.*Use jnp.where",
    ),
}


@pytest.mark.parametrize(("members", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_and_no_file_is_made(members, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rlcli.train(type("Mine", (Idle,), members), "CartPole-v1", out=tmp_path / "run", envs=3)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("fractions:Fraction", "it has no Settings, action_spaces, on_policy, init, act, update"),
        ("fractions:Fraction(1)", "Name the class, with no arguments"),
        ("math:sqrt", "is not an agent's class"),
        ("pqn", "For your own, write file.py:Name"),
    ],
)
def test_what_is_no_agent_is_refused(agent, message):
    with pytest.raises(UserError, match=message):
        rlcli.train(agent, "CartPole-v1")


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_an_agent_needs_none_of_the_optional_members(compiled, tmp_path):
    short = {"steps": 32, "envs": 2, "validation_episodes": 1, "compiled": compiled}
    run = rlcli.train(Idle, "CartPole-v1", out=tmp_path, **short)
    assert rlcli.test(run, episodes=1)["mean"] > 0


def test_the_guide_names_all_that_rl_exports():
    guide = (Path(__file__).parent.parent / "docs/own-agent.md").read_text("utf-8")
    assert [name for name in rl.__all__ if f"`{name}`" not in guide] == []

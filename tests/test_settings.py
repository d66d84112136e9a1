"""Settings: their layers, their names and their checks."""

import tomllib
from itertools import product
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from probes import settings_with
from rlcli import UserError
from rlcli.agents.registry import AGENTS
from rlcli.evaluation.settings import DisplaySettings
from rlcli.games.adapters.atari import roms
from rlcli.games.adapters.atari_args import AtariArgs
from rlcli.training import config as resolution
from rlcli.training.run import NewRun

ROOT = Path(__file__).parent.parent
EVERY_SETTING = [(k.name, s.name) for k in AGENTS.values() for s in k.settings.settings()]
MODELS = dict.fromkeys(kind.settings for kind in AGENTS.values())
SMALL = {"replay_size": 5000}


def resolve(config=None, **flags):
    return NewRun.of("dddqn", SMALL | flags, config=config).config.settings


def test_layers(tmp_path):
    config = tmp_path / "a.toml"
    config.write_text("game = 'pong'\ngamma = 0.5\nseed = 1\n[game_args]\nstack = 2\nnoops = 1")
    settings = resolve(config, preset="original", seed="2", game_args={"noops": "3"})
    assert (settings.loss, settings.target_steps, settings.gamma, settings.seed) == (
        *("huber", 10_000, 0.5, 2),
    )
    assert [settings.game_args[key] for key in ("frame_size", "stack", "noops")] == [[84, 84], 2, 3]


def test_a_setting_under_two_spellings_is_refused():
    flags = {"game": "CartPole-v1", "optimiser": "sgd", "optimizer": "adam"}
    with pytest.raises(UserError, match="optimiser is given twice"):
        resolution.resolve("ppo", flags)


def test_atari_games_differ_only_in_length():
    for preset in AGENTS["dddqn"].presets.values():
        games = (table for scope, table in preset.items() if scope in roms())
        assert all(set(table) == {"steps"} for table in games)


def test_dddqn_is_dueling_and_double_in_every_preset():
    kind = AGENTS["dddqn"]
    tables = [x for preset in kind.presets.values() for x in preset.values() if isinstance(x, dict)]
    assert settings_with("dddqn").double and settings_with("dddqn").dueling
    assert all(table.get("double", True) and table.get("dueling", True) for table in tables)


def test_a_config_as_people_save_it(tmp_path):
    config = tmp_path / "windows.toml"
    config.write_bytes(b'\xef\xbb\xbfgame = "Pong"\r\nsteps = 1e6\r\nlearning-rate = "1e-3"\r\n')
    assert resolve(config) == resolve(game="Pong", steps=1_000_000, learning_rate=0.001)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gama = 0.5", "(?s)Did you mean gamma.*bad.toml"),
        (b"steps = ", "bad.toml is not TOML"),
        ("steps = 5".encode("utf-16"), "bad.toml is not TOML in UTF-8"),
        (b"agent = 'ppo'", "is for the agent ppo"),
        (b"game_args = 3", "must be a table"),
        (b"steps = true", "steps = True"),
        (b"gamma = nan", "gamma = nan"),
        pytest.param(b"a." * 10**6 + b"a = 1", "too deeply", id="dotted key"),
        pytest.param(b"[" + b"'a' . " * 10**6 + b"a]", "too deeply", id="dotted table"),
        pytest.param(b"a = {" + b'"\\"".' * 10**6 + b"a = 1}", "too deeply", id="inline"),
        pytest.param(b"hidden = [" + b"1," * 20_000 + b"]", "20,000 layers", id="layers"),
    ],
)
def test_bad_configs(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        resolve(tmp_path / "bad.toml", game="Pong")


def test_a_file_without_end_is_refused():
    with pytest.raises(UserError, match="is over 10 MB"):
        resolve(Path("/dev/zero"), game="Pong")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"branch": "1," * 257}, r"^Bad setting branch = [1,]+\.\.\.: it has 257 layers"),
        ({"convolutions": "1x1x1/1," * 257}, "257 layers"),
        ({"steps": "0"}, "steps = 0: .*greater than or equal to 1"),
        ({"steps": "1.5"}, "steps = 1.5"),
        ({"steps": "many"}, "should be a number"),
        ({"steps": "1e12"}, "less than 2000000000"),
        ({"seed": "-1"}, "seed = -1"),
        ({"envs": "5000"}, "less than or equal to 1024"),
        ({"gamma": "1.01"}, "gamma = 1.01"),
        ({"learning_rate": "0"}, "learning-rate = 0"),
        ({"tau": "0"}, "tau = 0"),
        ({"optimiser": "lion"}, "'adam', 'rmsprop'"),
        ({"hidden": "64,0"}, "hidden = 64,0"),
        ({"convolutions": "32x8"}, "such as 32x8x8/4"),
        ({"convolutions": "32x2x2/4"}, "skips pixels"),
        ({"replay_size": "10"}, r"--replay-size to \d+ or more"),
        ({"replay_size": "1e9"}, r"needs [\d,.]+ GB of memory"),
        ({"stop_at": "5", "validation_episodes": "0"}, "--stop-at needs validation"),
        ({"preset": "orginal"}, "Did you mean original"),
        ({"game": None}, "Name a game"),
        ({"game_args": {"stak": 2}}, "Did you mean stack"),
        ({"game_args": {"frame_size": "8"}}, "frame-size = 8"),
        ({"game_args": {"sticky_actions": "2"}}, "sticky-actions = 2"),
    ],
)
def test_impossible_values_are_refused(flags, message):
    with pytest.raises(UserError, match=message):
        resolve(**{"game": "Pong"} | flags)


@pytest.mark.parametrize("model", [*MODELS, AtariArgs, DisplaySettings])
def test_every_stated_bound_holds(model):
    past = {"ge": -1, "gt": 0, "le": 1, "lt": 0}
    for name, field in model.model_fields.items():
        for bound, (kind, step) in product(field.metadata, past.items()):
            if (limit := getattr(bound, kind, None)) is not None:
                with pytest.raises(UserError, match=f"{name.replace('_', '-')} = "):
                    model.parse({name: limit + step})


TEXTS = "metrics", "init_from", "data", "observation_columns", "action_columns"


@pytest.mark.parametrize("value", ["nan", "inf", "-inf", float("inf"), "1e999"])
def test_no_setting_takes_a_non_finite_value(value):
    for agent, name in EVERY_SETTING:
        if name not in TEXTS:
            with pytest.raises(UserError, match=name.replace("_", "-")):
                settings_with(agent, **{name: value})


@given(
    st.sampled_from(EVERY_SETTING),
    st.one_of(st.text(), st.integers(), st.floats(), st.booleans(), st.lists(st.integers())),
)
def test_any_value_is_refused_or_survives_being_saved(setting, value):
    agent, name = setting
    try:
        settings = settings_with(agent, **{name: value})
    except UserError:
        return
    saved = tomli_w.dumps(settings.model_dump(mode="json", exclude_none=True))
    assert AGENTS[agent].settings.parse(tomllib.loads(saved)) == settings


@pytest.mark.parametrize("name", ["pong", "pong-sticky", "breakout"])
def test_an_experiment_of_one_run_is_a_config_file(name):
    path = ROOT / f"experiments/{name}.toml"
    assert resolve(path).game == tomllib.loads(path.read_text())["game"]

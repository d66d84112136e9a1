import json
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pgx
import pytest
from pgx.play2048 import Play2048
from PIL import Image

import gymnax_games
import rlcli
from gymnax_games import FAR, Doubled, OldWalk, Params, Walk
from helpers import read_csv
from in_process import cli

FILE = Path(gymnax_games.__file__)
TINY = {"steps": 64, "epoch_steps": 64, "envs": 2, "rollout_steps": 16, "hidden": (8,)}
TINY |= {"validation_episodes": 1}


def train(game, out, **settings):
    return rlcli.train("a2c", game, out=out, **TINY | settings)


def config(run):
    return tomllib.loads((run / "config.toml").read_text())


@pytest.fixture
def gymnax(monkeypatch):
    def make(_, **args):
        return Walk(**args), Params()

    module = SimpleNamespace(registered_envs=["Walk-misc"], make=make)
    monkeypatch.setitem(sys.modules, "gymnax", module)


@pytest.fixture(scope="module")
def run_2048(tmp_path_factory):
    return train("PGX:2048", tmp_path_factory.mktemp("pgx") / "run")


def test_2048_is_played_by_its_mask_until_the_board_is_full(run_2048):
    """A move that is not allowed would end the game at once. Filling 16 cells takes 14 moves."""
    report = rlcli.test(run_2048, 4)
    assert config(run_2048)["game"] == "pgx:2048"
    assert min(report["lengths"]) >= 14
    assert report["truncated"] == 0


def test_a_policy_takes_pgx_s_own_observation(run_2048):
    state = jax.jit(Play2048().init)(jax.random.key(0))
    only = np.arange(4) == 2
    assert rlcli.load(run_2048).act(np.asarray(state.observation), mask=only) == 2


def test_a_board_s_planes_are_its_channels(run_2048):
    """One convolution of 16 filters, each 3 by 3 over 31 planes."""
    assert (16, 3 * 3 * 31) in [x.shape for x in jax.tree.leaves(rlcli.load(run_2048).weights)]


def test_display_draws_the_board(run_2048, tmp_path):
    cli("display", "--checkpoint", run_2048, "--max-steps", 2, "--video", tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as picture:
        assert len(picture.convert("RGB").getcolors(2**16)) > 1


def test_every_pgx_game_is_listed(gymnax):
    listed = cli("list", "games")
    for name in pgx.available_envs():
        assert f"pgx:{name}" in listed
    assert "gymnax:Walk-misc" in listed


@pytest.mark.parametrize(
    ("game", "args", "actions"),
    [
        ("pgx:minatar-breakout", ["use_minimal_action_set=false"], 6),
        ("gymnax:walk-MISC", ["actions=7"], 7),
    ],
)
def test_a_game_argument_reaches_the_constructor(game, args, actions, gymnax):
    assert f"Discrete({actions})" in cli("check", "--game", game, "--game-arg", *args)


@pytest.mark.parametrize("cls", [OldWalk, Walk])
@pytest.mark.parametrize(("cliff", "ending"), [(99, (False, True)), (5, (True, False))])
def test_gymnax_s_time_limit_truncates_at_the_real_final_observation(cls, cliff, ending, tmp_path):
    steps = []

    class StopError(BaseException):
        pass

    class Spy(gymnasium.Wrapper):
        def step(self, action):
            while not (steps and any(steps[-1][2:4])):
                steps.append(self.env.step(action))
            raise StopError

    with pytest.raises(StopError):
        train(cls, tmp_path / "run", wrappers=[Spy], game_args={"cliff": cliff})
    assert [step[0]["place"].item() for step in steps] == [FAR * n for n in range(1, 6)]
    assert [step[0]["odd"].item() for step in steps] == [True, False, True, False, True]
    assert steps[-1][2:4] == ending


@pytest.mark.parametrize("game", [f"{FILE}:OldWalk", "gymnax:Walk-misc"])
def test_a_stored_gymnax_game_opens_with_its_params(game, gymnax, tmp_path):
    run = train(game, tmp_path / "run", game_args={"pay": 3, "max_steps_in_episode": 4})
    moved = run.rename(tmp_path / "moved")  # so that only its stored names can open it
    report = json.loads(cli("test", "--checkpoint", moved, "--episodes", 2, "--json"))
    assert (report["mean"], report["truncated"]) == (12, 2)


def test_a_pair_is_played_with_its_params_and_through_its_wrappers(tmp_path):
    run = train((Doubled(Walk()), Params(cliff=3)), tmp_path / "run")
    report = rlcli.test(run, 2)
    assert (report["mean"], report["truncated"]) == (6, 0)


def test_a_resumed_pgx_run_is_the_one_that_never_stopped(tmp_path):
    whole = train("pgx:minatar-breakout", tmp_path / "whole", steps=128)
    parts = rlcli.resume(train("pgx:minatar-breakout", tmp_path / "parts"), steps=128)
    first, second = (read_csv(run / "episodes.csv") for run in (whole, parts))
    assert first
    assert first == second


@pytest.mark.parametrize(
    ("game", "args", "message"),
    [
        ("pgx:minatar-brekout", {}, "Did you mean pgx:minatar-breakout"),
        ("minatar-breakout", {}, "Did you mean pgx:minatar-breakout"),
        ("pgx:2048", {"size": 5}, "'size'.\npgx:2048 has none"),
        ("pgx:minatar-breakout", {"sticky_action_prob": "no"}, "must be like 0.1"),
        ("gymnax:Wolk-misc", {}, "Did you mean gymnax:Walk-misc"),
        ("gymnax:Walk-misc", {"clif": 1}, "Did you mean cliff"),
        (f"{FILE}:ResetsToOne", {}, r"reset\(\) must return \(observation, state\)"),
        (f"{FILE}:Branches", {}, r"(?s)failed in step\(\).*in step_env.*TracerBool"),
        (f"{FILE}:PaysTwo", {}, r"step_env\(\) gives its reward the shape \(2,\)"),
        (f"{FILE}:Grows", {}, r"step_env\(\) gives an observation of .*\(3,\)"),
        (f"{FILE}:HasNoSpace", {}, r"action_space\(\) must return"),
        (Doubled(OldWalk()), {}, r"step\(\) hides the final observation"),
    ],
    ids=lambda value: value.rpartition(":")[2][:20] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_before_any_file_is_written(game, args, message, gymnax, tmp_path):
    with pytest.raises(rlcli.UserError, match=message):
        train(game, tmp_path / "run", game_args=args)
    assert not list(tmp_path.iterdir())


def test_a_missing_gymnax_is_told_with_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(rlcli.UserError, match="pip install --no-deps gymnax"):
        train("gymnax:CartPole-v1", tmp_path / "run")


def test_a_stored_name_runs_no_file_that_passes_for_the_library(gymnax, monkeypatch, tmp_path):
    run = train("gymnax:Walk-misc", tmp_path / "run").rename(tmp_path / "moved")
    (run / "gymnax.py").write_text("raise SystemExit('it ran')")
    monkeypatch.delitem(sys.modules, "gymnax")
    monkeypatch.syspath_prepend(run)
    with pytest.raises(rlcli.UserError, match="inside the run's own folder"):
        rlcli.test(run, 1)

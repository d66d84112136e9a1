"""The help, and the names that people bring from elsewhere."""

import re
from pathlib import Path

import pytest

from in_process import cli
from rlcli import UserError
from rlcli.agents.registry import AGENTS
from rlcli.settings import layers
from rlcli.settings.spellings import STABLE_BASELINES

COMMANDS = ["", "train", "resume", "test", "display", "check", "list", "run", "compare", "plot"]


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize("command", [*COMMANDS, "inspect", "train dqn"])
def test_help_fits_80_columns_and_gives_a_switch_no_value(command):
    shown = cli(*command.split(), "--help")
    assert max(map(len, shown.splitlines())) <= 80
    assert not re.search(r"bool|…|[a-z]\.\.\.", shown)


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_an_agents_help_leads_with_a_dozen_flags_and_cuts_no_name(agent):
    assert len(re.findall(r"(?m)^  --", cli("train", agent, "--help"))) <= 42
    shown = cli("train", agent, "--help-all")
    first = shown.partition("Most used:\n")[2].partition("\n\n")[0]
    assert len(re.findall(r"(?m)^  --", first)) in (12, 13) and first.startswith("  --game ")
    for setting in AGENTS[agent].settings.settings():
        flag = setting.name.replace("_", "-")
        listed = (agent, flag) != ("sac", "action-masks")
        assert (f"--{flag}" in shown) == listed
        assert (f"--no-{flag}" in shown) == (listed and isinstance(setting.default, bool))


def test_the_help_of_train_has_examples():
    assert "\n    rlcli train dddqn --game Pong" in cli("train", "--help")


@pytest.mark.parametrize(
    ("agent", "theirs", "ours"),
    [
        ("ppo", "--ent-coef", "--entropy-weight"),
        ("sac", "--ent_coef", "--initial-temperature"),
        ("ppo", "--n-steps", "--rollout-steps"),
        ("dqn", "--n-steps", "--n-step"),
        ("ppo", "--env", "--game"),
        ("ppo", "--normalize-advantage", "--standardise"),
    ],
)
def test_a_flag_of_stable_baselines_gets_ours(agent, theirs, ours):
    with pytest.raises(UserError, match=rf"Did you mean {ours}\?"):
        cli("train", agent, theirs, "1")


def test_so_does_a_key():
    with pytest.raises(UserError, match=r"Did you mean replay_size\?"):
        layers.checked(AGENTS["dqn"].settings, {"buffer_size": 1}, "")


def test_every_suggestion_exists_and_so_does_every_flag_of_the_page():
    shown = "".join(cli("train", agent, "--help-all") for agent in AGENTS) + cli("test", "--help")
    flags = set(re.findall(r"--([\w-]+)", shown))
    assert all(ours[0].replace("_", "-") in flags for ours in STABLE_BASELINES.values())
    page = (Path(__file__).parent.parent / "docs/from-sb3.md").read_text()
    assert set(re.findall(r"`--([\w-]+)", page)) <= flags


@pytest.fixture
def stopped(monkeypatch):
    """Training ends at once, with an error that holds the settings that it was given."""

    def stop(agent, flags, **_):
        del flags["trust"]
        raise UserError(repr(layers.checked(AGENTS[agent].settings, flags, "")))

    monkeypatch.setattr("rlcli.training.run.NewRun.of", stop)


def test_american_spellings_work(stopped):
    with pytest.raises(UserError) as given:
        cli("train", "ppo", "--no-normalize-input", "--optimizer=sgd", "--reward=normalize")
    for words in ("'normalise_input': False", "'optimiser': 'sgd'", "'reward': 'normalise'"):
        assert words in str(given.value)
    assert layers.checked(AGENTS["ppo"].settings, {"center_steps": 3}, "") == {"centre_steps": 3}


def test_a_flag_that_the_help_leaves_out_is_still_taken(stopped):
    with pytest.raises(UserError, match=r"'action_masks': False.*'rmsprop_start': '1'"):
        cli("train", "sac", "--no-action-masks", "--rmsprop-start=1")

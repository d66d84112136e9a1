"""Saved policies, through the Python API."""

import json
import shutil

import numpy as np
import pytest

import rlcli
from helpers import read_csv
from rlcli import UserError

pytestmark = pytest.mark.slow


def first_values(policy):
    observation, _ = policy.make_env().reset(seed=0)
    return policy.decide(observation).scores.tolist()


def test_a_checkpoint_works_wherever_it_is_moved(run, tmp_path):
    moved = shutil.copytree(run / "checkpoints" / "best", tmp_path / "modèle [1]")
    assert first_values(rlcli.load(str(moved))) == first_values(rlcli.load(run))


def test_a_loaded_policy_plays(run):
    policy = rlcli.load(run)
    observation, _ = (env := policy.make_env()).reset(seed=0)
    policy.reset()
    assert env.action_space.contains(policy.act(observation))
    assert policy.value(observation) == max(first_values(policy))
    with pytest.raises(UserError, match=r"uint8 of shape \(4, 32, 32\)"):
        policy.act(observation[0])
    with pytest.raises(UserError, match=r"uint8\) cannot hold"):
        policy.act(observation / 255)


def test_its_config_repeats_a_run(run, tmp_path, capfd):
    again = rlcli.train("dddqn", config=run / "config.toml", out=tmp_path / "again")
    assert capfd.readouterr() == ("", "")
    assert read_csv(again / "episodes.csv") == read_csv(run / "episodes.csv")
    first, second = (rlcli.load(folder / "checkpoints" / "last") for folder in (run, again))
    np.testing.assert_array_equal(first_values(first), first_values(second))


def chunk(folder):
    return folder / "weights/state/network.hidden_0.kernel/c/0/0"


def edit(folder, change):
    record = json.loads((folder / "policy.json").read_text())
    change(record)
    (folder / "policy.json").write_text(json.dumps(record))


def flip_a_bit(folder):
    data = bytearray(chunk(folder).read_bytes())
    data[len(data) // 2] ^= 1
    chunk(folder).write_bytes(data)


DAMAGE = {
    "gone": (shutil.rmtree, "does not exist"),
    "a flipped bit": (flip_a_bit, "damaged"),
    "a cut file": (lambda f: chunk(f).write_bytes(chunk(f).read_bytes()[:20]), "damaged"),
    "a missing file": (lambda f: chunk(f).unlink(), "damaged"),
    "no weights": (lambda f: shutil.rmtree(f / "weights"), "damaged"),
    "no record": (lambda f: (f / "policy.json").unlink(), "policy.json is missing"),
    "an empty record": (lambda f: (f / "policy.json").write_text(""), "damaged"),
    "a foreign record": (lambda f: (f / "policy.json").write_text("[1]"), "not rlcli's"),
    "no settings": (lambda f: edit(f, lambda r: r.pop("settings")), "incomplete"),
    "bad settings": (lambda f: edit(f, lambda r: r["settings"].update(gamma=7)), "gamma = 7"),
    "other layers": (lambda f: edit(f, lambda r: r["settings"].update(hidden=[9])), "do not fit"),
    "a newer format": (lambda f: edit(f, lambda r: r.update(format=99)), "Upgrade rlcli"),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_named(run, tmp_path, damage, message):
    copy = shutil.copytree(run / "checkpoints" / "best", tmp_path / "copy")
    damage(copy)
    with pytest.raises(UserError, match=message):
        rlcli.load(copy)


def test_foreign_files_are_refused(run, tmp_path):
    (tmp_path / "model.zip").write_bytes(b"PK")
    for path in (tmp_path, tmp_path / "model.zip", run / "checkpoints/best/weights"):
        with pytest.raises(UserError, match="not a run or a checkpoint of rlcli"):
            rlcli.load(path)

"""Files that outlast a power cut, a spreadsheet and a damaged cache."""

import errno
import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlcli
from helpers import ENVIRONMENT, contents
from in_process import SHORT, cli
from rlcli import UserError
from rlcli.runs import checkpoints, durable, states
from rlcli.runs.table import Cells, read_columns
from rlcli.settings.layers import read_toml
from rlcli.system.cache import DiskCache

POLICY = checkpoints.Checkpoint({"agent": "", "game": "", "envs": 1}, 1, {"a": np.ones(2)}, None)
SAVES = {
    "state-2": lambda run: states.save(run, states.Snapshot({"a": np.ones(2)}, {})),
    "best": lambda run: checkpoints.save(POLICY, run, ["last", "best"]),
}


@pytest.mark.parametrize("name", SAVES)
def test_every_file_is_synced_before_its_rename_and_that_before_the_old_one_goes(
    tmp_path, monkeypatch, name
):
    SAVES[name](tmp_path)
    calls = []

    def spy(owner, function, note):
        real = getattr(owner, function)
        monkeypatch.setattr(
            owner, function, lambda *x, **k: (calls.append(note(*x)), real(*x, **k))
        )

    spy(os, "fsync", lambda descriptor: ("sync", os.fstat(descriptor).st_ino))
    spy(os, "replace", lambda _, new: ("rename", Path(new).name))
    spy(durable.shutil, "rmtree", lambda path: ("delete", Path(path).name))
    SAVES[name](tmp_path)

    new = tmp_path / "checkpoints" / name
    files, renamed = [new, *new.rglob("*")], calls.index(("rename", name))
    assert any("METADATA" in file.name for file in files)
    assert {("sync", file.stat().st_ino) for file in files} <= set(calls[:renamed])
    old = "state-1" if name == "state-2" else ".best.old"
    assert calls[renamed + 1 :] == [("sync", new.parent.stat().st_ino), ("delete", old)]


def test_a_failed_replacement_leaves_the_old_and_no_draft(tmp_path):
    durable.write_whole(tmp_path / "a", "old")
    with pytest.raises(OSError, match="full"), durable.replacing(tmp_path / "a") as draft:
        draft.write_text("ne")
        raise OSError("full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_users_file_keeps_its_link_and_its_permissions(tmp_path):
    (real := tmp_path / "real").write_text("old")
    real.chmod(0o600)
    (tmp_path / "link.png").symlink_to(real)
    with durable.saving(tmp_path / "link.png") as draft:
        draft.write_text("new")
        assert (draft.suffix, real.read_text()) == (".png", "old")
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o600)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.png", "real"]


def test_a_folder_that_appeared_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(UserError, match="Cannot write"), durable.saving(tmp_path / "a") as draft:
        draft.mkdir()
        (tmp_path / "a" / "theirs").mkdir(parents=True)
    assert list(tmp_path.rglob("*")) == [tmp_path / "a", tmp_path / "a" / "theirs"]


def test_on_macos_the_drive_is_flushed_too(tmp_path, monkeypatch):
    calls, answers = [], iter([errno.ENOTSUP, errno.EIO])

    def refuse(_, command):
        calls.append(command)
        raise OSError(next(answers), "refused")

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    durable.sync(tmp_path)
    with pytest.raises(OSError, match="refused"):
        durable.sync(tmp_path)
    assert calls == [51, 51]


def test_with_best_gone_last_is_offered(tmp_path):
    checkpoints.save(POLICY, tmp_path, ["last"])
    with pytest.raises(UserError, match=r"last one: .*checkpoints.last"):
        checkpoints.locate(tmp_path)


@given(st.permutations(range(1, 7)), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_a_sorted_table_reads_and_rewinds_as_it_was(tmp_path_factory, order, end, quoted):
    path, cell = tmp_path_factory.mktemp("table") / "a.csv", '"{}"'.format if quoted else str
    lines = [("score", "epoch"), *((-epoch, epoch) for epoch in order)]
    path.write_text("".join(",".join(map(cell, x)) + end for x in lines), "utf-8-sig", newline="")
    assert read_columns(path, ["epoch"])["score"].tolist() == [-1, -2, -3, -4, -5, -6]
    Cells.up_to(path, "epoch", 2, count=2).continued(["epoch", "new"]).append([{"epoch": 3}])
    assert path.read_text() == "score,epoch,new\n-1,1,\n-2,2,\n,3,\n"


@pytest.mark.parametrize("tail", ["3", "3,-", "\0\0\0\0", "\0\0\0\n4,4\n"])
def test_what_a_power_cut_leaves_after_the_saved_rows_is_dropped(tmp_path, tail):
    (tmp_path / "a.csv").write_text(f"step,score\n1,1\n2,2\n{tail}")
    assert Cells.up_to(tmp_path / "a.csv", "step", 2, count=2).rows == [["1", "1"], ["2", "2"]]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache = DiskCache("test", most_bytes=30)
    for age, key in enumerate("abc"):
        cache.put(key, b"0123456789")
        os.utime(cache.folder / key, (0, age))
    assert cache.get("a") == b"0123456789"
    DiskCache("test", most_bytes=30).put("d", b"0")
    assert sorted(path.name for path in cache.folder.iterdir()) == ["a", "c", "d"]


COMPILES = """
import jax, numpy
from rlcli.system.devices import keep_compiled_programs
keep_compiled_programs()
jax.monitoring.register_event_listener(lambda name, **_: name.endswith("hits") and print("hit"))
jax.jit(lambda x: x + 1)(numpy.ones(1))
"""


@pytest.mark.slow
def test_a_damaged_compiled_program_is_compiled_once_more_without_a_word(tmp_path):
    environment = ENVIRONMENT | {"XDG_CACHE_HOME": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]

    def output():
        command = [sys.executable, "-c", COMPILES]
        return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT)

    assert output() == b""
    (entry,) = (tmp_path / "rlcli").iterdir()
    os.truncate(entry, 100)
    assert [output(), output()] == [b"", b"hit\n"]


@pytest.mark.parametrize("text", ["a = " + "[" * 3000 + "]" * 3000, "a." * 3000 + "a = 1"], ids=len)
def test_deep_nesting_is_refused(tmp_path, text):
    (tmp_path / "deep.toml").write_text(text)
    with pytest.raises(UserError, match="too deeply"):
        read_toml(tmp_path / "deep.toml")
    with pytest.raises(UserError, match="too deeply"):
        cli("train", "ppo", "--game-arg", text.replace(" ", ""))


FILLS_THE_DISK = """
import pathlib, resource, numpy
from rlcli.runs import arrays
resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, 8_000))
try:
    arrays.write(pathlib.Path("weights"), {name: numpy.random.rand(9_000) for name in "abcdef"})
except OSError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_failed_write_of_arrays_raises_and_prints_nothing(tmp_path):
    command = [sys.executable, "-c", FILLS_THE_DISK]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "File too large" in ended.stdout and not ended.stderr


RUNS_OUT_OF_ROOM = """
import json, resource, sys
from in_process import cli
from rlcli import UserError
for room, *command in json.loads(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        cli(*command)
    except UserError as error:
        print(error)
"""


@pytest.mark.slow
def test_with_no_room_each_of_a_users_files_stays_as_it_was(tmp_path):
    run = rlcli.train("a2c", "CartPole-v1", out=tmp_path / "run", **SHORT)
    play, out = ["--checkpoint", str(run / "checkpoints/last")], tmp_path / "out"
    test, display = (["test", *play, "--episodes", 1], ["display", *play, "--episodes", 1])
    header = "episode,steps,reward,reward_per_step,truncated\n"
    commands = [
        [500, "plot", str(run), "--column", "loss", "--out", "a.svg"],
        [500, "inspect", *play, "--out", "a.png"],
        [500, "inspect", *play, "--npz", "a.npz"],
        [500, "export", *play, "--out", "a.onnx"],
        [500, *test, "--video", "a.mp4"],
        [500, *display, "--video", "a.gif"],
        [500, *display, "--best-frame", "a.jpg"],
        [len(header) + 3, *display, "--log", "a.csv"],
        [9_000, *test, "--record", "a-v0"],
    ]
    out.mkdir()
    for *_, name in commands[:-1]:
        (out / name).write_text(header)
    before = contents(out)
    environment = ENVIRONMENT | {"MINARI_DATASETS_PATH": ".", "PYTHONDONTWRITEBYTECODE": "1"}
    environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # others would find its stubs
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r}){RUNS_OUT_OF_ROOM}"
    command = [sys.executable, "-c", script, json.dumps(commands)]
    shown = subprocess.check_output(command, cwd=out, env=environment, text=True)
    assert shown.replace(f"{out}/", "").splitlines() == [
        f"Cannot write {x[-1]}: File too large." for x in commands
    ]
    assert contents(out) == before

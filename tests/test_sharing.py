"""What leaves the machine holds no secret and no full path."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from in_process import cli
from rlcli.runs.sharing import WITHHELD, shareable
from rlcli.training.config import resolve
from untrained import untrained

PRIVATE = {
    "api_key": "hunter2",
    "data": "/home/alice/my data/prices.csv",
    "broker": {"url": "tcp://alice:hunter2@127.0.0.1/feed", "password": "hunter2", "lots": 3},
    "files": ("/home/alice/a.csv", "/home/alice/b.csv"),
}


class Remote(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, **_):
        pass

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f4"), {}

    def step(self, action):
        return np.zeros(1, "f4"), 0.0, True, False, {}


class Login(gymnasium.Wrapper):
    def __init__(self, env, **_):
        super().__init__(env)


@pytest.mark.parametrize(
    ("given", "shared"),
    [
        ({"apiKey": "a", "DB_PASSWORD": 1}, {"apiKey": WITHHELD, "DB_PASSWORD": WITHHELD}),
        ({"headers": [{"Authorization": "a"}]}, {"headers": [{"Authorization": WITHHELD}]}),
        ({"$python": "{'token': 'a', 1: '/a/b'}"}, {"$python": repr({"token": WITHHELD, 1: "b"})}),
        ("https://alice:a@example.invalid/b?sig=c", f"https://{WITHHELD}"),
        ("alice:hunter2@db", WITHHELD),
        ("Server=db;Password=hunter2", WITHHELD),
        ("sim --token hunter2", WITHHELD),
        ("a1" * 16, WITHHELD),
        ("/home/o'hara, alice/my data/a.csv", "a.csv"),
        ("~/alice/data/", "data/"),
        ("../../alice/a.csv", "a.csv"),
        ("C:\\Users\\alice\\a.csv", "a.csv"),
        ("sim --model=/home/alice/a.xml", "sim --model=a.xml"),
        ("/home/alice (2)/mine.py:Env", "mine.py:Env"),
        ("/a/b.py:Env('/c/d', pin=1, n=(2,))", f"b.py:Env('d', pin='{WITHHELD}', n=(2,))"),
        ("mine:Env(auth={'user': 'a'})", f"mine:Env(auth='{WITHHELD}')"),
    ],
)
def test_secrets_are_withheld_and_paths_shortened(given, shared):
    assert shareable(given) == shared


def test_hyperparameters_stay():
    args = {
        "max_tokens": 9,
        "key_colour": "red",
        "use_auth": True,
        "filter_keys": ["a"],
        "r": "1/2",
    }
    names = ["ALE/Pong-v5", "MiniGrid-SimpleCrossingS11N5-v0", "mine:Env(size=4)", "4x3x3/1+pad"]
    settings = [resolve(x, {"game": "Pendulum-v1"}).settings.flat() for x in ("ppo", "sac")]
    assert shareable([args, names, settings]) == [args, names, settings]


@pytest.mark.slow
@pytest.mark.parametrize("registered", [True, False])
def test_an_onnx_file_and_a_data_set_hold_neither(tmp_path, monkeypatch, registered):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "out"))
    monkeypatch.setattr("rlcli.export.onnx_file.CHECKED_STEPS", 2)
    game = f"{__file__}:Remote(token='hunter2')"
    wrappers = [f"{__file__}:Login(secret='hunter2', log='/home/alice/log')"]
    if registered:
        game, wrappers = "Remote-v0", []
        gymnasium.register(game, f"{__name__}:Remote", kwargs={"token": "hunter2"})
    checkpoint = untrained(tmp_path, "a2c", game, game_args=PRIVATE, wrappers=wrappers)
    cli("export", "--checkpoint", checkpoint, "--out", tmp_path / "out/p.onnx")
    cli("test", "--checkpoint", checkpoint, "--record", "own/remote-v0")
    files = {x.name: x.read_bytes() for x in (tmp_path / "out").rglob("*") if x.is_file()}
    assert b"prices.csv" in files["p.onnx"] and b"prices.csv" in files["metadata.json"]
    assert (b"env_spec" in files["metadata.json"]) == registered
    for word in ("hunter2", "alice", str(tmp_path), __file__):
        assert [name for name, content in files.items() if word.encode() in content] == []

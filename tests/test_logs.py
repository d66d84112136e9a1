"""Learning from a log: reading it, the offline agents, and going on online."""

import json

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from pytest import approx

import rlcli
from helpers import read_csv
from in_process import cli, make_game
from rlcli import rl
from rlcli.data.loading import load
from rlcli.errors import UserError
from rlcli.runs import checkpoints
from rlcli.training.run import NewRun

CLEAN = """\
episode,level,flow,action,reward,terminated
1,1.5,-2,0.25,1,0
1,2.5,3,0.5,2,1
2,3.5,4,0.75,4,0
2,4.5,5.125,1,8,0
"""
SMALL = {"hidden": "32,32", "batch_size": 64, "learning_rate": 0.01}


class Valve(gymnasium.Env):
    """Ten steps, in each of which the best opening is 50 + 20 times what is observed."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time, miss = self.time + 1, abs(action[0] - rule(self.seen)[0])
        return self._observe(), -float(miss), False, self.time == 10, {}

    def _observe(self):
        self.seen = self.np_random.uniform(-1, 1, 1).astype("f4")
        return self.seen


def rule(observation):
    return 50 + 20 * observation


def write(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return str(path)


def valve_log(path, random_share=0.0, unit=1):
    env, chance, lines = Valve(), np.random.default_rng(0), ["episode,x,action,reward"]
    for episode in range(100):
        seen, _ = env.reset(seed=episode)
        for _ in range(10):
            action = chance.uniform(0, 100, 1) if chance.random() < random_share else rule(seen)
            after, reward, *_ = env.step(action)
            lines.append(f"{episode},{seen[0] * unit},{action[0]},{reward * unit}")
            seen = after
    return write(path, "\n".join(lines))


def read(tmp_path, text, game="none", encoding="utf-8", **columns):
    return load(make_game(game), write(tmp_path / "log.csv", text, encoding), **columns)


def test_a_last_row_is_no_termination(tmp_path):
    data = read(tmp_path, CLEAN)
    log = jax.device_put(data.log(data.spec, transitions=True))
    steps = log.sample(stack=1, most=9)
    assert steps.observation[:, 0, 0].tolist() == [1.5, 2.5, 3.5]  # nothing is known to follow 4.5
    assert steps.next_observation[::2, 0, 0].tolist() == [2.5, 4.5]
    assert (steps.reward.tolist(), steps.discount.tolist()) == ([1, 2, 4], [1, 0, 1])
    assert steps.action[:, 0] == approx([-1, -1 / 3, 1 / 3])
    assert len(data.log(data.spec, transitions=False).rows) == 4


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Actions of the plant,,,,,\n\n" + text,
        lambda text: text.replace("\n2,3.5", "\n,,,,,\n\n2,3.5") + "\n\n",
        lambda text: text.upper().replace(",1\n", ",TRUE\n").replace(",0\n", ",False\n"),
        lambda text: text.replace(",", "\t").replace("\n1", "\nrun a").replace("\n2", "\nrun b"),
        lambda text: text.replace(",", ", ").replace("\n", ",\n"),
    ],
)
def test_a_log_as_a_spreadsheet_saves_it_is_the_same(saved, tmp_path):
    clean = read(tmp_path, CLEAN).digest
    assert read(tmp_path, saved(CLEAN)).digest == clean


def test_timestamps_and_text_are_left_out(tmp_path):
    more = [",Date,Time,note,°C", *(f",2026-01-0{n},{1.7e9 + n},é,{n}" for n in range(1, 5))]
    text = "\n".join(map("".join, zip(CLEAN.splitlines(), more, strict=True)))
    data = read(tmp_path, text, encoding="cp1252")
    assert len(data.columns("observation")) == 3
    assert "Date (timestamps), Time (timestamps), note (text)" in data.notices()[0]
    named = read(tmp_path, CLEAN, observed=["FLOW", "level"], acted=["action"])
    assert named.observation[0].tolist() == [-2, 1.5]


@pytest.mark.parametrize(
    ("old", "new", "game", "words"),
    [
        ("3.5,4", ",4", "none", "row 4, column 'level': '' is missing"),
        ("3.5,4", "NaN,4", "none", "row 4, column 'level': 'NaN' is missing"),
        ("3.5,4", "3.5,high", "none", "row 4, column 'flow': 'high' is not a number"),
        ("2,4.5", "\n1,4.5", "none", "row 6, column 'episode': episode '1' began in row 2"),
        ("2,1\n", "2,2\n", "none", "row 3, column 'terminated': 2 is neither true nor false"),
        ("3.5,4,", "3.5,", "none", "row 4 is not 6 whole cells"),
        ("2,1\n", '2,"1\n', "none", "row 3"),
        ("action", "valve", "none", "has no column of numbers for the action"),
        ("0.75", "1.5", "MountainCarContinuous", "row 4, column 'action': 1.5 is outside"),
        ("", "", "MountainCar", "row 2, column 'action': 0.25 is outside"),
        ("", "", "Pendulum", r"2 columns for the observation \(level, flow\).* has 3"),
        (CLEAN[CLEAN.index("\n") :], "\n", "none", "has no row below its header"),
    ],
)
def test_a_fault_in_a_log_is_named_and_leaves_no_run(old, new, game, words, tmp_path):
    path = write(tmp_path / "log.csv", CLEAN.replace(old, new))
    with pytest.raises(UserError, match=f"log.csv.*{words}"):
        rlcli.train("iql", game, data=path, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "cells", "words"),
    [
        ("StartTime", "1.7e9 1.8e9 1.9e9 2e9", r"StartTime \(timestamps"),
        ("action_note", "a b c d", r"action_note \(text"),
        ("", "1 2 3 4", r"column 7 \(no name"),
        ("done", "0 1 0 0", "Taken as a part of the observation: done"),
        ("share", "5% 6% 7% 8%", "row 2, column 'share': '5%' is not a number"),
        ("sensor", "- - 7 -", "row 2, column 'sensor': '-' is not a number"),
        ("ts", "2e9 1.9e9 1.8e9 1.7e9", "'ts' runs backwards"),
    ],
)
def test_no_doubtful_column_is_taken_in_silence(name, cells, words, tmp_path):
    text = "\n".join(map(",".join, zip(CLEAN.splitlines(), [name, *cells.split()], strict=True)))
    with pytest.raises(UserError, match=words):
        raise UserError(read(tmp_path, text).notices())


def test_rows_keep_their_numbers_and_episodes_across_blocks(tmp_path):
    rows = [f"{n // 70_000},{n}.5,0.5" for n in range(150_000)]
    text = "\n".join(["episode,x,action", " ", *rows])
    assert read(tmp_path, text).lengths.tolist() == [70_000, 70_000, 10_000]
    with pytest.raises(UserError, match="row 149,993, column 'x'"):
        read(tmp_path, text.replace("149990.5", "?"))


def test_a_log_too_large_for_the_memory_is_refused_unread(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("x,action\n" + "1.5,2.5\n" * 2_000_000)
    with path.open("ab") as file:
        file.truncate(10**13)
    with pytest.raises(UserError, match="GB of memory"):
        load(make_game("none"), str(path))


def test_columns_fill_a_games_parts_in_its_own_order(tmp_path):
    class Parts(Valve):
        observation_space = Dict([("z", Box(0, 9, (2,))), ("a", Discrete(3, start=5))])

        def _observe(self):
            return self.observation_space.sample()

    data = read(tmp_path, "p,q,r,action\n1,2,6,50\n", Parts)
    assert (data.observation["z"][0].tolist(), data.observation["a"][0]) == ([1, 2], 1)
    with pytest.raises(UserError, match="row 2, column 'r': 8 is outside"):
        read(tmp_path, "p,q,r,action\n1,2,8,50.0\n", Parts)


def test_check_shows_the_episodes_and_their_endings(tmp_path):
    report = json.loads(cli("check", "--data", write(tmp_path / "a.csv", CLEAN), "--json"))
    assert (report["episodes"], report["returns"], report["mean_return"]) == (2, [3, 12], 7.5)
    assert report["endings"] == {"terminated": 1, "truncated": 0, "unmarked": 1}
    assert {"name": "flow", "role": "observation"} in report["columns"]


def test_an_action_at_a_bound_agrees_with_any_mean_beyond_it():
    policy = rl.Gaussian(np.array([[3.0], [3.0], [1.0]]), np.zeros((3, 1)))
    loss = rl.cloning_loss(policy, np.array([[1.0], [0.0], [1.0]]))
    assert loss - loss[2] == approx([0, 4.5, 0])


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloned")
    values = SMALL | {"steps": 600, "epoch_steps": 200}
    return rlcli.train("bc", data=valve_log(folder / "valve.csv"), out=folder / "run", **values)


def test_with_no_game_there_is_no_score(cloned):
    record, rows = json.loads((cloned / "run.json").read_text()), read_csv(cloned / "progress.csv")
    assert (record["verdict"], record["best_validation_reward"]) == (None, None)
    assert "no score" in record["verdict_sentence"]
    assert {row["validation_reward"] + row["train_reward"] for row in rows} == {""}
    assert record["best_step"] == int(min(rows, key=lambda x: float(x["held_out_loss"]))["step"])
    with pytest.raises(UserError, match="has no game to play"):
        rlcli.test(cloned)
    (row,) = json.loads(cli("compare", cloned, "--json"))["configurations"]
    assert row["held_out_agreement"] > 0.99


def test_a_clone_acts_in_the_logs_units_wherever_it_is_used(cloned, tmp_path):
    """The log's actions lie from 30 to 70, and the game's from 0 to 100."""
    assert rlcli.test(cloned, game=Valve)["mean"] > -5
    assert rlcli.load(cloned).act([0.5]) == approx([60], abs=0.5)
    cli("export", "--checkpoint", cloned, "--out", file := tmp_path / "valve.onnx")
    session = onnxruntime.InferenceSession(file)
    assert session.run(None, {"observation": np.float32([[0.5]])})[0] == approx(60, abs=0.5)
    assert session.get_modelmeta().custom_metadata_map["observation_columns"] == '["x"]'
    with pytest.raises(UserError, match="is for observations of"):
        rlcli.test(cloned, game="Pendulum")


def test_whole_numbers_with_few_values_are_discrete(tmp_path):
    lines = [f"{x},{30 if x < 0 else 70}" for x in np.random.default_rng(0).uniform(-1, 1, 300)]
    data = write(tmp_path / "log.csv", "\n".join(["x,action", *lines]))
    run = rlcli.train("bc", data=data, out=tmp_path / "run", steps=100, **SMALL)
    policy = rlcli.load(run)
    assert (policy.act([-0.5]), policy.act([0.5]), len(policy.probabilities([0]))) == (30, 70, 2)
    assert rlcli.test(run, 30, game=Valve)["mean"] == approx(-100, abs=10)
    cli("export", "--checkpoint", run, "--out", tmp_path / "x.onnx")

    class Gated(Valve):
        """It pays the action, of which 70 is forbidden. Its observation is a category."""

        observation_space, action_space = Discrete(1, start=1), Discrete(100)

        def reset(self, *, seed=None, options=None):
            return 1, {"action_mask": np.arange(100) != 70}

        def step(self, action):
            return 1, float(action), True, False, {}

    assert rlcli.test(run, 2, game=Gated)["returns"] == [30, 30]
    with pytest.raises(UserError, match=r"has actions of one of \[30, 70\]"):
        other = write(tmp_path / "other.csv", "x,action\n1,30\n2,90\n")
        rlcli.train("bc", data=other, init_from=run, out=tmp_path / "other", **SMALL)


def test_a_log_without_masks_bootstraps_only_from_actions_known_to_be_legal(tmp_path):
    class Gate(Valve):
        action_space = Discrete(3)

        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], {"action_mask": np.array([0, 1, 1])}

        def step(self, action):
            return self._observe(), 0.0, True, False, {}

    data = write(tmp_path / "log.csv", "episode,x,action,reward,terminated\n1,0,1,0,0\n1,1,2,1,1")
    log = NewRun.of("dqn", {"game": Gate, "data": data}).agent.log
    drawn = jax.device_put(log).draw(jax.random.key(0), 20, stack=1, n_step=1, gamma=0.5)
    masks = rl.mask_of(drawn.next_observation)[drawn.discount > 0]
    assert len(masks) and (np.asarray(masks) == [[False, False, True]]).all()


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_the_first_updates_do_not_undo_a_clone(agent, cloned, tmp_path):
    values = {"steps": 1_024, "epoch_steps": 256, "envs": 4, "rollout_steps": 16, "hidden": 32}
    run = rlcli.train(agent, Valve, init_from=cloned, out=tmp_path, critic_first=400, **values)
    scores = [float(row["validation_reward"]) for row in read_csv(run / "progress.csv")]
    assert min(scores) > -60  # random play scores -260


def test_iql_finds_the_expectile_and_the_better_action(tmp_path):
    """Two actions are as common, and pay 0 and 1: the 0.7-expectile is 0.7."""
    text = "x,action,reward,terminated\n" + "1,0,0,1\n1,1,1,1\n2,0,0,1\n2,1,1,1\n" * 500
    data = write(tmp_path / "log.csv", text)
    policy = rlcli.load(rlcli.train("iql", data=data, out=tmp_path / "run", steps=800, **SMALL))
    assert policy.value([1]) == approx(0.7, abs=0.04)
    # The advantages are 0.3 and -0.7, with a deviation of 0.5.
    assert policy.probabilities([1])[1] == approx(1 / (1 + np.exp(-3 / 0.5)), abs=0.005)


def test_iql_improves_on_its_log_in_any_units_and_resumes(tmp_path):
    values = SMALL | {"steps": 600, "epoch_steps": 300, "gamma": 0.5}
    data = valve_log(tmp_path / "a.csv", random_share=0.5)
    run = rlcli.train("iql", Valve, data=data, out=tmp_path / "a", **values)
    record = json.loads((run / "run.json").read_text())
    assert record["best_validation_reward"] > -30 > -100 > record["data"]["mean_return"]
    assert "above the log's mean return" in record["verdict_sentence"]

    parts = rlcli.train(
        "iql", Valve, data=data, out=tmp_path / "b", callbacks=[lambda _: True], **values
    )
    valve_log(tmp_path / "a.csv", random_share=0.4)
    with pytest.raises(UserError, match="has changed since the run began"):
        rlcli.resume(parts, steps=600, callbacks=[])
    valve_log(tmp_path / "a.csv", random_share=0.5)
    rlcli.resume(parts, steps=600, callbacks=[])
    first, second = (checkpoints.load(x / "checkpoints" / "last") for x in (run, parts))
    assert checkpoints.digest(first.arrays) == checkpoints.digest(second.arrays)

    large = valve_log(tmp_path / "c.csv", random_share=0.5, unit=1e6)
    policy = rlcli.load(rlcli.train("iql", data=large, out=tmp_path / "c", **values))
    assert policy.act([0.5e6]) == approx([60], abs=3)


def test_a_recorded_data_set_is_learned_by_id_or_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    cli("test", "--policy", "random", "--game", "CartPole-v1", "--record", "poles/random-v0")
    data = load(make_game("none"), "poles/random-v0")
    assert (data.returns == data.lengths).all()
    assert data.terminated.sum() == 10
    assert data.played.sum() == data.lengths.sum()
    assert load(make_game("CartPole-v1"), str(tmp_path / "poles/random-v0")).digest == data.digest
    with pytest.raises(UserError, match="episode 0: Each observation"):
        load(make_game("Acrobot-v1"), "poles/random-v0")
    with pytest.raises(UserError, match="neither a file nor a Minari data set"):
        load(make_game("none"), "poles/random-v1")

    metadata = tmp_path / "poles/random-v0/data/metadata.json"
    stored = json.loads(metadata.read_text())
    metadata.write_text(json.dumps({k: v for k, v in stored.items() if k != "action_space"}))
    with pytest.raises(UserError, match="does not state its spaces"):
        load(make_game("none"), "poles/random-v0")


class Lever(gymnasium.Env):
    """Play only ever sees the state 0, and is paid nothing."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, discrete):
        self.action_space = Discrete(2) if discrete else Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f4"), {}

    def step(self, action):
        return np.zeros(1, "f4"), 0.0, True, False, {}


@pytest.mark.parametrize("agent", ["dddqn", "sac", "td3"])
def test_a_replay_agent_learns_what_only_its_log_holds(agent, tmp_path):
    data = write(tmp_path / "log.csv", "x,action,reward,terminated\n1,0,5,1\n1,1,5,1\n")
    values = SMALL | {"steps": 1_500, "validation_episodes": 0, "data": data}
    args = {"discrete": agent == "dddqn"}
    run = rlcli.train(agent, Lever, game_args=args, out=tmp_path / "run", **values)
    assert [rlcli.load(run).value([x]) for x in (0, 1)] == approx([0, 5], abs=0.5)
    assert "warmup_steps = 0" in (run / "config.toml").read_text()

"""Games for several players: who is credited with what, self-play, and matches."""

import io
import json
import subprocess
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from pytest import approx

import player_games as games
import rlcli
from helpers import COMMAND, ENVIRONMENT, read_csv
from in_process import cli, make_game
from rlcli import rl
from rlcli.analysis.ratings import elo_ratings
from rlcli.errors import UserError
from rlcli.rl.turns import Decisions, Outcomes
from rlcli.rollout.host import HostLoop
from rlcli.runs import checkpoints
from rlcli.spaces.players import Move, player_of
from rlcli.training.run import NewRun

FILE = games.__file__
SMALL = {"envs": 8, "rollout_steps": 16, "hidden": 32, "batch_size": 64, "learning_rate": 0.01}


@jax.jit
def closed(waiting, turns):
    outcomes = Outcomes.of(waiting, turns, player_of(turns.observation), turns.valid)
    return outcomes.waiting(2), outcomes.transitions(True)


def transitions_of(game, rollout_steps, rollouts):
    """Return each (player, turn, reward, the turn that it sees next or None if it terminated)."""
    game = make_game(game)
    with closing(game.make_envs(1, workers=0)) as envs:
        loop, found, waiting = HostLoop(envs, game.spec, 1), [], None
        loop.reset(loop.all, [0])
        for _ in range(rollouts):
            decision = rl.Decision(np.zeros(1, "i4"), None, np.zeros(1))
            turns = loop.collect(lambda *_, x=decision: x, rollout_steps).rollout
            first = rl.take((turns.observation, turns.action, (), ()), 0)
            waiting, steps = closed(waiting or Decisions.none(first, 2), turns)
            rows = [rl.take(jax.device_get(steps), (n, 0)) for n in range(len(steps.valid))]
            for row, after in zip(rows, [*rows[1:], None], strict=True):
                if row.valid and not row.done:  # an agent may then chain the two
                    assert after.valid
                    assert jax.tree.all(
                        jax.tree.map(np.array_equal, row.next_observation, after.observation)
                    )
                if row.valid:
                    now, then = row.observation, row.next_observation
                    assert then["player"] == now["player"]
                    assert row.discount == (not row.terminated)
                    following = None if row.terminated else then["observation"].item()
                    who, turn = "ab"[now["player"].item()], now["observation"].item()
                    found.append((who, turn, row.reward.item(), following))
    return sorted(found, key=lambda each: each[1])


@pytest.mark.parametrize("rollout_steps", [1, 12])
@pytest.mark.parametrize(
    ("game", "rows", "wanted"),
    [
        (games.LoserNeverLast, 3, [("a", 0, 0, 2), ("b", 1, -1, None), ("a", 2, 1, None)]),
        (
            games.PaidOutOfTurn,
            4,
            [("a", 0, 3, 3), ("b", 1, 0, 2), ("b", 2, 4, None), ("a", 3, 8, None)],
        ),
        (games.LeavesEarly, 4, [("a", 0, 3, None), ("b", 1, 0, 2), ("b", 2, 4, 3)]),
    ],
)
def test_each_player_is_credited_from_one_decision_to_its_next(game, rows, wanted, rollout_steps):
    found = transitions_of(game, rollout_steps, rollouts=12 // rollout_steps)
    assert found == [each for each in wanted for _ in range(12 // rows)]


@pytest.mark.parametrize("agent", ["ppo", "dddqn"])
def test_the_values_of_both_players_are_learned(agent, tmp_path):
    own = {"warmup_steps": 100, "target_steps": 100, "n_step": 2} if agent == "dddqn" else {}
    values = SMALL | own | {"steps": 4_000, "gamma": 0.5, "validation_episodes": 0}
    run = rlcli.train(agent, games.PaidOutOfTurn, out=tmp_path, sides="0,1", **values)
    policy = rlcli.load(run)
    found = [policy.value(turn, player=who) for turn, who in enumerate("abba")]
    assert found == approx([3 + 8 / 2, 4 / 2, 4, 8], abs=0.3)


def test_the_moves_of_an_earlier_policy_are_not_learned():
    run = NewRun.of("ppo", {"game": games.Nim, "envs": 8, "sides": "0,1"})
    is_earlier = run.agent.agent._is_earlier
    assert is_earlier(np.zeros(8, int)).tolist() == [False] * 6 + [True, False]
    assert is_earlier(np.ones(8, int)).tolist() == [False] * 6 + [False, True]

    class Counting:
        def update(self, state, rollout, step):
            return state, {"learned": rollout.valid.sum(axis=0)}

    agent = run.agent.agent
    state = jax.tree.map(lambda x: jax.numpy.zeros(x.shape, x.dtype), run.agent.state_shapes)
    seen, yes = run.agent.spec.zero_observation(1, 8), np.ones((1, 8), bool)
    action, carry, extras = rl.take(state.waiting.made[1:], np.zeros(1, int))
    moves = Move(np.zeros((1, 8, 2)), np.ones((1, 8, 2), bool), yes)
    state = state._replace(waiting=Decisions.none(rl.take(state.waiting.made, 0), 2))
    turns = rl.Rollout(seen, action, *[yes] * 4, seen, carry, extras=extras, moves=moves)
    agent.agent = Counting()
    assert jax.jit(agent.update)(state, turns, 0)[1]["learned"].tolist() == [1] * 6 + [0, 1]


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    values = SMALL | {"steps": 12_288, "epoch_steps": 4_096, "validation_episodes": 30}
    return rlcli.train("ppo", f"{FILE}:Nim", out=tmp_path_factory.mktemp("nim"), **values)


def test_self_play_finds_the_winning_moves_and_shows_no_return_of_its_own(nim):
    report = rlcli.test(nim, 4, opponent=f"{FILE}:perfect")
    assert report["returns"] == [1, -1, 1, -1]  # whoever begins wins
    assert (report["wins"], report["draws"], report["losses"]) == (2, 0, 2)
    assert {row["train_reward"] for row in read_csv(nim / "progress.csv")} == {""}
    record = json.loads((nim / "run.json").read_text())
    assert record["best_validation_reward"] > 0.7
    assert record["verdict"] in ("improving", "levelled_off")


def test_a_policy_must_be_told_its_player(nim):
    seen = {"observation": 10, "action_mask": np.ones(3, np.int8)}
    assert rlcli.load(nim, player="first").act(seen) == 2
    with pytest.raises(UserError, match="Name one of first, second"):
        rlcli.load(nim).act(seen)


def test_an_export_plays_either_seat(nim, tmp_path):
    cli("export", "--checkpoint", nim, "--out", file := tmp_path / "nim.onnx")
    assert rlcli.test(nim, 2, opponent=file)["returns"] == [1, -1]


def test_an_illegal_move_is_named():
    with pytest.raises(UserError, match="takes_three, as second, made the illegal move 3"):
        rlcli.test(policy=games.takes_three, game=games.Nim, opponent=games.takes_three)


def test_a_human_plays_from_the_keyboard(nim):
    command = [*COMMAND, "display", "--checkpoint", nim, "--opponent", "human", "--trust"]
    moves = "7\n1\n1\n" + "2\n3\n3\n"  # it takes 2, 3 and 3. Then it takes 1 twice, if it can
    shown = subprocess.run(command, input=moves, capture_output=True, text=True, env=ENVIRONMENT)
    assert shown.returncode == 0, shown.stderr
    for words in ("first plays 2.", "[oooooooo]", "Legal moves: 1 2 3", "'7' is not a legal move"):
        assert words in shown.stdout
    assert "You lose" in shown.stdout


def test_a_resumed_run_has_its_pool_and_its_open_decisions(tmp_path):
    def stop(epoch):
        return epoch.step == 512

    values = SMALL | {"steps": 1_024, "epoch_steps": 256, "validation_episodes": 0}
    whole = rlcli.train("ppo", games.Nim, out=tmp_path / "a", **values)
    parts = rlcli.train("ppo", games.Nim, out=tmp_path / "b", callbacks=[stop], **values)
    rlcli.resume(parts, steps=1_024, callbacks=[])
    first, second = (checkpoints.load(x / "checkpoints" / "last") for x in (whole, parts))
    assert (first.step, checkpoints.digest(first.arrays)) == (
        1_024,
        checkpoints.digest(second.arrays),
    )


def test_players_with_other_spaces_get_their_own_policies_and_a_central_critic(tmp_path):
    values = SMALL | {"steps": 6_000, "validation_episodes": 0}
    run = rlcli.train("ppo", games.Signal, out=tmp_path / "run", **values)
    assert rlcli.test(run, 20)["mean"] == 1
    speaker, listener = (rlcli.load(run, player=name) for name in games.Signal.possible_agents)
    assert [listener.act(np.eye(3)[speaker.act(door)]) for door in (0, 1)] == [0, 1]
    kernels = checkpoints.load(run / "checkpoints" / "best").arrays
    shapes = [kernels[f"network.{x}.hidden_0.kernel"].shape for x in ("actor", "critic")]
    assert shapes == [(2, 32, 2 + 3 + 2), (2, 32, 2 + 3 + 2 + 1)]  # only the critic sees the door

    with pytest.raises(UserError, match="--player: speaker, listener"):
        cli("export", "--checkpoint", run, "--out", tmp_path / "x.onnx")
    cli("export", "--checkpoint", run, "--player", "listener", "--out", tmp_path / "x.onnx")
    words = np.eye(3, dtype="f4")
    (doors,) = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, {"observation": words})
    assert doors.tolist() == [listener.act(word) for word in words]


def test_continuous_players_act_in_their_own_ranges(tmp_path):
    values = SMALL | {"steps": 6_000, "validation_episodes": 0}
    policy = rlcli.load(rlcli.train("ppo", games.Lift, out=tmp_path, sides="0,0", **values))
    assert policy.act([0], player="small") == approx([-0.5], abs=0.2)
    assert policy.act([0], player="large") == approx([8, 8], abs=1)


def test_a_function_plays_each_player_in_its_own_units():
    def act(observation, player):
        return [-0.5] if player == "small" else [8, 6]

    assert rlcli.test(policy=act, game=games.Lift, episodes=1)["mean"] == approx(-0.2)


@pytest.mark.parametrize(
    ("game", "sides", "is_hidden"),
    [
        (games.Nim, (0, 1), False),
        (games.Signal, (0, 0), True),
        (games.Duel, (0, 1), True),
        (games.Toil, (0, 0), False),
        ("pgx:kuhn_poker", (0, 1), True),
        ("pettingzoo:classic/connect_four-v3", (0, 1), False),
        ("mpe2:mpe/simple_spread-v4", (0, 0, 0), True),
    ],
)
def test_sides_follow_from_the_rewards(game, sides, is_hidden):
    assert make_game(game).relations == (sides, is_hidden)


@pytest.mark.parametrize(
    ("game", "flags", "words"),
    [
        (games.Stuck, {}, "second is at turn and has no legal move"),
        (games.WrongShape, {}, "for second: .*shape"),
        (games.NeverLeaves, {}, "second is done, and is still at turn|first is done"),
        (games.Stranger, {}, "'third' is not among its possible_agents"),
        (games.NeverZeroes, {}, r"last\(\) gives a 11, and `rewards` has paid it 8"),
        (games.EmptiesAgents, {}, "first left `agents` before it saw that it is done"),
        (games.NoInfos, {}, r"must return \(observations, infos\)"),
        (games.Nim, {"sides": "0,1,2"}, "first, second"),
        (games.Nim, {"network": "lstm"}, "has a memory"),
        ("pettingzoo:classic/connect_for-v3", {}, "Did you mean classic/connect_four-v3"),
    ],
)
def test_a_fault_is_named_before_the_run(game, flags, words, tmp_path):
    with pytest.raises(UserError, match=words):
        rlcli.train("ppo", game, out=tmp_path / "run", **flags)
    assert not (tmp_path / "run").exists()


def test_numbered_players_with_late_masks_and_simultaneous_moves(tmp_path, monkeypatch):
    values = SMALL | {"steps": 256, "validation_episodes": 0}
    run = rlcli.train("ppo", games.Duel, out=tmp_path / "run", **values)
    mask, policy = np.arange(9) < 8, rlcli.load(run, player=2)
    own, first, second = (policy.probabilities([0], mask, player=x) for x in (None, 1, 2))
    assert (own == second).all() and (own != first).any()

    cli("export", "--checkpoint", run, "--player", 2, "--out", file := tmp_path / "x.onnx")
    feed = {"observation": np.zeros((1, 1), "f4"), "mask": mask[None]}
    assert onnxruntime.InferenceSession(file).run(["probabilities"], feed)[0][0] == approx(
        own, 1e-4
    )

    def stays(observation, player):
        return player  # a number, as the game has it

    cut_off = rlcli.test(policy=stays, opponent=stays, game=games.Duel, episodes=2, max_steps=10)
    assert (cut_off["returns"], cut_off["draws"]) == (approx([1, 1]), 2)

    monkeypatch.setattr("sys.stdin", io.StringIO("0\n"))
    shown = cli("display", "--checkpoint", run, "--opponent", "human", "--episodes", 1)
    assert shown.index("Your move") < shown.index("1 plays")


def test_elo_by_hand():
    """With half a win added to both, 9 to 0 is 19 to 1: 400 log10(19) points apart."""
    first, second = elo_ratings(np.array([[[0, 0, 0], [9, 0, 0]], [[0, 0, 9], [0, 0, 0]]]))
    assert (first.value, second.value) == approx((200 * np.log10(19), -200 * np.log10(19)))
    assert 0 < first.low < first.value < first.high


def test_compiled_self_play_and_ratings(tmp_path):
    values = {"steps": 60_000, "envs": 64, "hidden": 32, "validation_episodes": 0, "seeds": 2}
    root = rlcli.train("ppo", "pgx:tic_tac_toe", out=tmp_path, learning_rate=0.01, **values)
    report = json.loads(cli("compare", root, "--episodes", 40, "--json"))
    assert report["configurations"][0]["mean"] > 0.5
    first, second = report["ratings"]
    assert (first["wins"], first["losses"]) == (second["losses"], second["wins"])
    assert first["rating_low"] < first["rating"] == approx(-second["rating"])
    rows = read_csv(Path(root, "seed-0", "episodes.csv"))
    assert all(float(x["player_0_return"]) == -float(x["player_1_return"]) for x in rows)
    assert np.mean([float(x["player_0_return"]) for x in rows]) > 0  # seat 0 moves first

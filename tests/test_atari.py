import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

from in_process import make_game
from rlcli import UserError
from rlcli.games.adapters.atari import emulators
from rlcli.games.adapters.atari_args import AtariArgs
from rlcli.games.lookup import find_game


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Pong", "Pong"),
        ("pONG", "Pong"),
        ("space_invaders", "SpaceInvaders"),
        ("SpaceInvaders", "SpaceInvaders"),
        ("tic_tac_toe_3d", "TicTacToe3D"),
        ("ale/pong-v5", "ALE/Pong-v5"),
    ],
)
def test_spellings(typed, name):
    assert find_game(typed).name == name


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("Brekout", "mean Breakout?"),
        ("ALE/Pongg-v5", "mean ALE/Pong-v5?"),
        ("Combat", "list games"),  # its ROM ships, but needs two players
        ("", "list games"),
    ],
)
def test_unknown_games(typed, hint):
    with pytest.raises(UserError) as error:
        find_game(typed)
    assert hint in str(error.value)


def test_only_v5_has_sticky_actions():
    plain, v5 = make_game("Pong"), make_game("ALE/Pong-v5")
    assert {**plain.args, "sticky_actions": 0.25} == v5.args
    assert find_game(plain.name).title == find_game(v5.name).title
    assert "no sticky actions" in plain.protocol
    assert "sticky actions 0.25" in v5.protocol
    assert "at most 1,000 frames" in make_game("Pong", {"max_frames": 1000}).protocol


def test_frames_are_height_by_width_and_stacked_oldest_first():
    env = make_game("Pong", {"frame_size": "60,40", "stack": 3}).make_env()
    before, _ = env.reset(seed=0)
    assert before.shape == (3, 60, 40)
    assert (before == before[-1]).all()
    for _ in range(30):
        after, *_ = env.step(2)
        assert (after[:-1] == before[1:]).all()
        before = after
    assert (after[0] != after[-1]).any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*not having a spec")
def test_it_is_a_gymnasium_environment():
    env = make_game("Pong").make_env("rgb_array")
    check_env(env)
    with pytest.raises(ValueError, match="not an action"):
        env.step(6)


def test_a_seed_decides_the_game_and_the_picture_shows_that_game():
    env = make_game("ALE/Breakout-v5", {"frame_size": 160}).make_env("rgb_array")

    def play(seed):
        env.reset(seed=seed)
        frames = []
        for action in np.random.default_rng(0).integers(4, size=100):
            frames.append(env.step(action)[0][-1])
            shown = (
                Image.fromarray(env.render()).convert("L").resize((160, 160), Image.Resampling.BOX)
            )
            paddle_seen, paddle_shown = frames[-1][145] > 40, np.array(shown)[145] > 40
            assert (paddle_seen == paddle_shown).all()
        return np.array(frames)

    first, other, again = play(1), play(2), play(1)
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("life_ends_bootstrap", [True, False])
def test_a_game_lasts_all_its_lives_and_scores_unclipped(life_ends_bootstrap):
    envs = make_game("SpaceInvaders", {"life_ends_bootstrap": life_ends_bootstrap}).make_envs(1, 0)
    everyone, random = np.ones(1, bool), np.random.default_rng(0)
    envs.reset(everyone, [0])
    steps = [envs.step(np.array([0]))]
    while not steps[-1].terminated:
        steps.append(envs.step(random.integers(6, size=1)))
    rewards = np.concatenate([step.reward for step in steps])
    assert rewards.max() >= 5
    assert steps[-1].metrics["points_won"] == rewards.sum()
    assert steps[-1].metrics["lives_lost"] == 3
    assert sum(step.discount[0] == 0 for step in steps) == (3 if life_ends_bootstrap else 1)
    assert sum(step.terminated[0] for step in steps) == 1
    envs.reset(everyone)
    assert not any(envs.step(np.array([0])).metrics.values())


def test_a_reset_leaves_the_other_environments_alone():
    game = make_game("Pong", {"max_frames": 400})
    disturbed, left_alone, idle = game.make_envs(2, 0), game.make_envs(2, 0), np.zeros(2, np.int32)
    for envs in (disturbed, left_alone):
        envs.reset(np.ones(2, bool), [1, 2])
    for step in range(game.max_steps):
        if step == 50:
            disturbed.reset(np.array([True, False]))
        mine, theirs = disturbed.step(idle), left_alone.step(idle)
        assert (mine.observation[1] == theirs.observation[1]).all()
    assert mine.truncated.tolist() == [False, True]
    assert not mine.terminated.any()


def test_a_game_starts_with_1_to_29_frames():
    games = emulators("breakout", 1, AtariArgs())
    games.reset(seed=0)
    frames = {int(games.reset()[1]["episode_frame_number"][0]) for _ in range(150)}
    assert frames == set(range(1, 30))

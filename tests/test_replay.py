import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from rlcli.rl.specs import Part, Task

from probes import settings_with
from rlcli.agents.dqn import DQN
from rlcli.rl.agent import Rollout
from rlcli.rl.priorities import Priorities
from rlcli.rl.replay import Replay

STACK, N_STEP, GAMMA, ENVS, TIME, SLOTS = 3, 3, 0.5, 2, 4, 16
ENDINGS = {  # terminated, ended
    "none": (False, False),
    "game over": (True, True),
    "time-out": (False, True),
    "lost life": (True, False),
}
add = jax.jit(Replay.add)
read_all = jax.jit(
    lambda replay: replay.read(jnp.arange(ENVS * SLOTS), stack=STACK, n_step=N_STEP, gamma=GAMMA)
)

draw_evenly = jax.jit(lambda replay: replay.draw_evenly(jax.random.key(0), 20_000))


def history(endings, first_frame):
    """One environment's steps with whole stacks. Every frame is a number of its own."""
    frame, steps = first_frame, []
    stack = [frame] * STACK
    for number, ending in enumerate(endings):
        terminated, ended = ENDINGS[ending]
        following = [*stack[1:], frame + 1]
        steps.append(Rollout(stack, number % 5, number + 1.0, terminated, ended, following))
        frame += 1 + ended
        stack = [frame] * STACK if ended else following
    return steps


def transition(steps):
    """The n-step transition from the first of `steps`, the slow and plain way."""
    reward, discount = 0, 1
    for step in steps[:N_STEP]:
        reward += discount * step.reward
        discount *= 0 if step.terminated else GAMMA
        if step.terminated or step.ended:
            break
    return steps[0].observation, steps[0].action, reward, discount, step.next_observation


@given(st.data(), st.integers(1, 10))
def test_all_that_can_be_drawn_is_what_was_played(data, rollouts):
    ending = st.sampled_from(["none"] * 3 + list(ENDINGS))
    endings = st.lists(ending, min_size=rollouts * TIME, max_size=rollouts * TIME)
    histories = [history(data.draw(endings), first_frame=1 + 100 * env) for env in range(ENVS)]
    replay = Replay.empty(Task(Part("vector", (), "uint8"), STACK, 5), ENVS, ENVS * SLOTS)
    for end in range(TIME, rollouts * TIME + 1, TIME):
        columns = (
            np.array(
                [[steps[t][field] for steps in histories] for t in range(end - TIME, end)], kind
            )
            for field, kind in enumerate(["uint8", "int32", "float32", bool, bool, "uint8"])
        )
        replay = add(replay, Rollout(*columns))

        expected = {
            steps[t].observation[-1]: transition(steps[t:end])
            for steps in histories
            for t in range(end)
        }
        batch, drawable = jax.device_get(read_all(replay)), np.flatnonzero(replay.priorities.blocks)
        found = [tuple(column[index].tolist() for column in batch) for index in drawable]
        assert found == [expected[observation[-1]] for observation, *_ in found]
        drawn, counts = np.unique(draw_evenly(replay), return_counts=True)
        assert drawn.tolist() == drawable.tolist() and counts == approx(counts.mean(), rel=0.2)
        # Nothing is dropped early: all but the oldest few frames of a ring can be drawn.
        recent = {
            step.observation[-1]
            for steps in histories
            for step in steps[:end]
            if step.observation[-1] > steps[end - 1].next_observation[-1] - SLOTS + STACK - 1
        }
        assert recent <= {observation[-1] for observation, *_ in found}


def test_learning_keeps_each_frame_once_and_in_place():
    task = Task(Part("image", (32, 32), "uint8"), 4, 2)
    agent = DQN(settings_with(replay_size=20_000, warmup_steps=0, centre_steps=99), task)
    state = jax.jit(agent.init)(jax.random.key(0))
    assert state.replay.frame.nbytes == 20_000 * 32 * 32

    seen, no = np.zeros((8, 4, 4, 32, 32), np.uint8), np.zeros((8, 4), bool)
    rollout = Rollout(seen, no.astype(np.int32), no.astype(np.float32), no, no, seen)
    learn = jax.jit(agent.learn, donate_argnums=0).lower(state, rollout).compile()
    memory = learn.memory_analysis()
    assert memory.alias_size_in_bytes > state.replay.frame.nbytes
    assert memory.temp_size_in_bytes < state.replay.frame.nbytes / 2


@given(st.lists(st.sampled_from([0, 0, 1e-3, 0.3, 1, 2]), min_size=30, max_size=30).filter(any))
def test_draws_follow_the_priorities(values):
    priorities = Priorities.zeros(30).set(jnp.arange(30), jnp.array(values, float))
    shares = np.bincount(priorities.draw(jax.random.key(0), 20_000), minlength=30) / 20_000
    assert shares == approx(np.divide(values, sum(values)), abs=0.015)
    assert not shares[np.equal(values, 0)].any()

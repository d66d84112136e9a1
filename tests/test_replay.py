import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from probes import ONE_NUMBER, TWO_ACTIONS, agent_for, rollout_of
from rlcli.rl import EnvSpec, Priorities, Replay, Rollout

STACK, N_STEP, GAMMA, ENVS, TIME, SLOTS = 3, 3, 0.5, 2, 4, 16
ENDINGS = {  # terminated, truncated, discount
    "none": (False, False, 1),
    "game over": (True, False, 0),
    "time-out": (False, True, 1),
    "lost life": (False, False, 0),
}
add = jax.jit(Replay.add)
read_all = jax.jit(
    lambda replay: replay.read(jnp.arange(ENVS * SLOTS), stack=STACK, n_step=N_STEP, gamma=GAMMA)
)

sample_uniform = jax.jit(lambda replay: replay.sample_uniform(jax.random.key(0), 20_000))


def history(endings, first_frame):
    """Return one environment's steps with whole stacks. Every frame is a number of its own."""
    frame, steps = first_frame, []
    stack = [frame] * STACK
    for number, ending in enumerate(endings):
        following = [*stack[1:], frame + 1]
        steps.append(step := Rollout(stack, number % 5, number + 1.0, *ENDINGS[ending], following))
        frame += 1 + step.done
        stack = [frame] * STACK if step.done else following
    return steps


def transition(steps):
    """Return the n-step transition from the first of `steps`, the slow and plain way."""
    reward, discount = 0, 1
    for step in steps[:N_STEP]:
        reward += discount * step.reward
        discount *= GAMMA * step.discount
        if step.done or not step.discount:
            break
    return steps[0].observation, steps[0].action, reward, discount, step.next_observation


@pytest.mark.slow
@given(st.data(), st.integers(1, 10))
def test_all_that_can_be_drawn_is_what_was_played(data, rollouts):
    ending = st.sampled_from(["none"] * 3 + list(ENDINGS))
    endings = st.lists(ending, min_size=rollouts * TIME, max_size=rollouts * TIME)
    histories = [history(data.draw(endings), first_frame=1 + 100 * env) for env in range(ENVS)]
    spec = EnvSpec(Box(0, 255, (STACK,), np.uint8), Discrete(5), frames=STACK)
    replay = Replay.empty(spec, envs=ENVS, capacity=ENVS * SLOTS)
    for end in range(TIME, rollouts * TIME + 1, TIME):
        columns = (
            np.array(
                [[steps[t][field] for steps in histories] for t in range(end - TIME, end)], kind
            )
            for field, kind in enumerate(["uint8", "int32", "f", bool, bool, "f", "uint8"])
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
        drawn, counts = np.unique(sample_uniform(replay), return_counts=True)
        assert drawn.tolist() == drawable.tolist() and counts == approx(counts.mean(), rel=0.2)
        # Nothing is dropped early: all but the oldest few frames of a ring can be drawn.
        recent = {
            step.observation[-1]
            for steps in histories
            for step in steps[:end]
            if step.observation[-1] > steps[end - 1].next_observation[-1] - SLOTS + STACK - 1
        }
        assert recent <= {observation[-1] for observation, *_ in found}


def test_a_window_is_cut_to_a_traced_length():
    steps = rollout_of([[0]] * 3, [[1], [4], [16]], terminated=False)
    replay = add(Replay.empty(ONE_NUMBER, envs=1, capacity=8), steps)
    read = jax.jit(lambda n: replay.read(jnp.array([0]), stack=1, n_step=3, gamma=0.5, cut_to=n))
    found = [(read(n).reward.item(), read(n).discount.item()) for n in (1, 2, 3)]
    assert found == [(1, 0.5), (3, 0.25), (7, 0.125)]


@pytest.mark.slow
def test_learning_keeps_each_frame_once_and_in_place():
    spec = EnvSpec(Box(0, 255, (4, 32, 32), np.uint8), TWO_ACTIONS, frames=4)
    agent = agent_for(spec, replay_size=20_000, warmup_steps=0, centre_steps=99).agent
    state = jax.jit(agent.init)(jax.random.key(0))
    assert state.replay.frame.nbytes == 20_000 * 32 * 32

    seen, no = np.zeros((8, 4, 4, 32, 32), np.uint8), np.zeros((8, 4), bool)
    rollout = Rollout(seen, no.astype(np.int32), no.astype("f"), no, no, no.astype("f"), seen)
    update = jax.jit(agent.update, donate_argnums=0).lower(state, rollout, 0).compile()
    memory = update.memory_analysis()
    assert memory.alias_size_in_bytes > state.replay.frame.nbytes
    assert memory.temp_size_in_bytes < state.replay.frame.nbytes / 2


@given(st.lists(st.sampled_from([0, 0, 1e-3, 0.3, 1, 2]), min_size=30, max_size=30).filter(any))
def test_draws_follow_the_priorities(values):
    priorities = Priorities.zeros(30).set(jnp.arange(30), jnp.array(values, float))
    shares = np.bincount(priorities.sample(jax.random.key(0), 20_000), minlength=30) / 20_000
    assert shares == approx(np.divide(values, sum(values)), abs=0.015)
    assert not shares[np.equal(values, 0)].any()

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from probes import TWO_ACTIONS, settings_with
from rlcli import rl
from rlcli.rl.normalisers import Moments

VECTOR = Box(-99, 99, (2,))


def normaliser_for(space, **changes):
    settings = settings_with(envs=1, **changes)
    return rl.Normaliser.from_settings(settings, rl.EnvSpec(space, TWO_ACTIONS))


def seen(*frames):
    """Return frames as a rollout of one environment holds them."""
    return jnp.array(frames)[:, None, None]


@given(st.lists(st.lists(st.integers(-1000, 1000), min_size=1, max_size=3), min_size=1))
def test_moments_are_those_of_all_that_was_added(batches):
    moments, everything = Moments.empty(), np.concatenate(batches)
    for batch in batches:
        moments = moments.add(jnp.array(batch, float)[:, None])
    expected = [len(everything), everything.mean(), everything.var()]
    assert list(map(float, moments)) == approx(expected, rel=1e-4, abs=1e-2)


def test_vectors_are_standardised_with_a_floor_on_the_variance_and_clipped():
    normaliser = normaliser_for(VECTOR, normalise_input=True)
    normaliser = normaliser.update_observations(seen([1.0, 7], [5, 7]))
    found = normaliser.observations(seen([4.0, 7.5], [99, 6])[:, 0])
    np.testing.assert_allclose(found, [[0.5, 5], [10, -10]], rtol=1e-5)


def test_images_lose_the_mean_of_the_first_steps():
    normaliser = normaliser_for(Box(0, 255, (1, 1, 1), np.uint8), centre_steps=3, input_gain=5)
    for pixel in (0, 2, 4, 6, 8):
        normaliser = normaliser.update_observations(seen([[[pixel]]]).astype("uint8"))
    assert normaliser.observations(seen([[[53]]])[0].astype("uint8")).values().item() == approx(1)


def test_categories_are_one_hot_and_never_magnitudes():
    found = normaliser_for(MultiDiscrete([2, 3])).observations(seen([1, 0], [0, 2])[:, 0])
    assert found.tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("normalise", [3, -0.25]),
        ("scale", [0.75, -1 / 16]),
        ("clip", [1, -0.5]),
        ("raw", [6, -0.5]),
    ],
)
def test_rewards_are_brought_near_to_one_as_the_settings_say(mode, expected):
    # With gamma 0.5 and an ending after the second step, the discounted sums are 4, 4, 8 and 8.
    normaliser = normaliser_for(VECTOR, reward=mode)
    for reward, done in [(4.0, False), (2.0, True), (8.0, False), (4.0, False)]:
        normaliser = normaliser.update_rewards(jnp.array([[reward]]), jnp.array([[done]]), 0.5)
    assert normaliser.rewards(jnp.array([6, -0.5])).tolist() == approx(expected)

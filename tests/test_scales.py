import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from rlcli.rl.specs import Part, Task

from probes import settings_with
from rlcli.rl.normalisers import Moments, Scaler


def scaler_for(part, **changes):
    return Scaler(settings_with(envs=1, **changes), Task(part, stack=1, actions=2))


def seen(*frames):
    """As a rollout of one environment holds them."""
    return jnp.array(frames)[:, None, None]


@given(st.lists(st.lists(st.integers(-1000, 1000), min_size=1, max_size=3), min_size=1))
def test_moments_are_those_of_all_that_was_added(batches):
    moments, everything = Moments.of_nothing(), np.concatenate(batches)
    for batch in batches:
        moments = moments.add(jnp.array(batch, float)[:, None])
    expected = [len(everything), everything.mean(), everything.var()]
    assert list(map(float, moments)) == approx(expected, rel=1e-4, abs=1e-2)


def test_vectors_are_standardised_with_a_floor_on_the_variance_and_clipped():
    scaler = scaler_for(Part("vector", (2,), "float32"), normalise_input=True)
    scales = scaler.measure_inputs(scaler.neutral(), seen([1.0, 7], [5, 7]))
    found = scaler.inputs(scales, seen([4.0, 7.5], [99, 6])[:, 0])
    np.testing.assert_allclose(found, [[0.5, 5], [10, -10]], rtol=1e-5)


def test_images_lose_the_mean_of_the_first_steps():
    scaler = scaler_for(Part("image", (1, 1), "uint8", 255), centre_steps=3, input_gain=5)
    scales = scaler.neutral()
    for pixel in (0, 2, 4, 6, 8):
        scales = scaler.measure_inputs(scales, seen([[pixel]]).astype("uint8"))
    assert scaler.inputs(scales, seen([[53]])[0].astype("uint8")).values().item() == approx(1)


def test_categories_are_one_hot_and_never_magnitudes():
    part = Part("category", (2,), "int32", choices=(2, 3))
    assert part.for_network(seen([1, 0], [0, 2])[:, 0]).tolist() == [
        [0, 1, 1, 0, 0],
        [1, 0, 0, 0, 1],
    ]


def test_rewards_are_normalised_by_the_deviation_of_their_discounted_sums():
    # With gamma 0.5 and an ending after the second step, the sums are 4, 4, 8 and 8.
    scaler = scaler_for(Part("vector", (1,), "float32"), reward="normalise")
    scales, returns = scaler.neutral(), scaler.no_returns()
    for reward, ended in [(4.0, False), (2.0, True), (8.0, False), (4.0, False)]:
        step = jnp.array([[reward]]), jnp.array([[ended]])
        scales, returns = scaler.measure_rewards(scales, returns, *step)
    assert float(scales.reward_unit()) == approx(2)

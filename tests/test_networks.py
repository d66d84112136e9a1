import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probes import settings_with
from rlcli.networks.convolution import fitted, patches, pooled, profiles
from rlcli.networks.q_network import QNetwork
from rlcli.networks.torso import differences
from rlcli.settings.network import Convolution
from rlcli.training.plan import make_plan


@given(
    st.integers(1, 4), st.integers(0, 4), st.integers(0, 4), st.integers(1, 13), st.integers(1, 13)
)
def test_a_patch_holds_the_pixels_under_the_filter(stride, taller, wider, height, width):
    layer = Convolution(1, stride + taller, stride + wider, stride)
    image = 1 + np.arange(2 * height * width).reshape(1, 2, height, width)
    found = np.asarray(jax.jit(patches, static_argnums=1)(image, layer))[0]
    padded = np.pad(image[0], ((0, 0), (0, 8), (0, 8)))
    for row, column in np.ndindex(found.shape[:2]):
        under = padded[:, row * stride :, column * stride :][:, : layer.height, : layer.width]
        assert sorted(found[row, column]) == sorted(under.ravel())
        # One weight meets the same offset at every position.
        shifts = (found[row, column] - found[0, 0])[found[row, column] > 0]
        assert set(shifts) == {(row * width + column) * stride}
    assert set(found.ravel()) - {0} == set(image.ravel())


@pytest.mark.parametrize(
    "flags",
    [{}, {"preset": "original"}, {"game_args": {"frame_size": [85, 50]}}],
    ids=["default", "original", "odd size"],
)
def test_every_pixel_reaches_the_output(flags):
    agent = make_plan("dddqn", {"game": "Breakout", "replay_size": 1000, **flags}).agent
    pixels = jnp.ones((1, agent.task.stack, 1, *agent.task.parts.shape))
    weights = jax.tree.map(jnp.abs, jax.jit(agent.network.init)(jax.random.key(0), pixels))
    influence = jax.jit(jax.grad(lambda x: agent.network.apply(weights, x).sum()))(pixels)
    assert (influence != 0).all()


def test_the_original_preset_is_the_network_of_the_paper():
    agent = make_plan("dddqn", {"game": "Pong", "preset": "original", "replay_size": 1000}).agent
    weights = jax.eval_shape(agent.init, jax.random.key(0)).online
    shapes = [leaf.shape[::-1] for leaf in jax.tree.leaves(weights) if leaf.ndim == 2]
    convolutions = [(8 * 8 * 4, 32), (4 * 4 * 32, 64), (3 * 3 * 64, 64)]
    assert shapes == [(7 * 7 * 64, 512), (512, 6), *convolutions, (7 * 7 * 64, 512), (512, 1)]


def test_padding_keeps_the_size_and_pooling_halves_it():
    found = patches(jnp.arange(1, 7).reshape(1, 1, 2, 3), Convolution.parse("1x3x3/1+pad"))
    assert found.shape == (1, 2, 3, 9)
    assert found[0, 0, 0].tolist() == [0, 0, 0, 0, 1, 2, 0, 4, 5]
    maps = jnp.array([[1, 5, 2], [3, 4, 0], [9, 0, 7]]).reshape(1, 3, 3, 1)
    assert pooled(maps)[0, ..., 0].tolist() == [[5, 2], [9, 7]]


@given(st.integers(1, 2000))
def test_fitted_layers_leave_a_small_map(side):
    shape = (1, 1, side, side)
    for layer in fitted(side):
        maps = jax.eval_shape(
            lambda x, layer=layer: patches(x, layer), jax.ShapeDtypeStruct(shape, "f4")
        )
        shape = (1, 1, *maps.shape[1:3])
    assert min(side, 5) <= shape[-1] <= 12


def test_profiles_are_half_the_column_sums_and_then_the_row_sums():
    maps = jnp.array([[2, 4, 6], [0, 0, 10]], float).reshape(1, 2, 3, 1)
    assert profiles(maps).tolist() == [[1, 2, 8, 6, 5]]


def test_differences_leave_what_stands_still_to_the_newest_frame():
    still, moving = [6, 6, 6], [9, 5, 4]
    stack = jnp.array([still, moving], float).T[None]
    assert differences(stack)[0].T.tolist() == [[0, 0, 3], [4, 1, 2]]


def test_dueling_subtracts_the_mean_advantage():
    def stream(*bias):
        return {"output": {"kernel": jnp.zeros((len(bias), 1)), "bias": jnp.array(bias, float)}}

    weights = {"params": {"value": stream(10), "advantage": stream(1, 2, 6)}}
    q = QNetwork(settings_with(hidden=[]), actions=3).apply(weights, jnp.ones((1, 1)))
    assert q.tolist() == [[8, 9, 13]]

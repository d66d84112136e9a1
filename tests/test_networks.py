import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from probes import ONE_NUMBER, TWO_ACTIONS, settings_with
from rlcli import UserError, rl
from rlcli.networks import QNetwork, Torso
from rlcli.networks.convolution import Conv, differences, filters_of
from rlcli.networks.dense import Dense, LayerConfig, product
from rlcli.networks.torso import auto_convolutions, load_torso, max_pool, profiles
from rlcli.rl import Image
from rlcli.settings.network import Convolution
from rlcli.training.run import NewRun


def as_image(pixels):
    return Image(pixels, jnp.zeros((1, 1, *pixels.shape[2:])), 1)


@pytest.mark.parametrize(
    "text", ["3x4x4/4", "3x8x8/4", "3x4x4/2", "3x3x3/1", "3x2x3/1+pad", "3x5x3/2", "3x12x4/4+pad"]
)
@pytest.mark.parametrize("first", [True, False])
def test_a_layer_is_an_ordinary_convolution_that_sees_every_pixel(text, first):
    layer, random = Convolution.parse(text), np.random.default_rng(0)
    pixels = random.integers(256, size=(2, 3, 2, 7, 13), dtype="uint8")
    image = Image(pixels, random.normal(size=(1, 1, 2, 7, 13)).astype("f"), 0.01)
    values = differences(image.values()).reshape(2, 6, 7, 13)
    conv = Conv(layer, LayerConfig(), frame_differences=True)
    given_as = image if first else jnp.moveaxis(values, 1, -1)
    kernel = random.normal(size=(3, 6 * layer.height * layer.width)).astype("f")
    weights = {"params": {"kernel": kernel, "bias": np.ones(3, "f")}}
    edges = []
    for length, size in ((7, layer.height), (13, layer.width)):
        before, after = ((size - 1) // 2 * layer.pad, size // 2 * layer.pad)
        while (spare := before + length + after - size) < 0 or spare % layer.stride:
            after += 1
        edges.append((before, after))
    filters, strides = filters_of(kernel, layer), [layer.stride] * 2
    theirs = jax.lax.conv_with_general_padding(values, filters, strides, edges, None, None)
    ours = jax.jit(conv.apply)(weights, given_as)
    np.testing.assert_allclose(ours, np.moveaxis(theirs, 1, -1) + 1, atol=1e-3)


@pytest.mark.parametrize("outputs", [3, 400], ids=["small", "large"])
def test_the_dense_product_and_its_gradients_are_the_plain_ones(outputs):
    random = np.random.default_rng(0)
    x, kernel = random.normal(size=(2, 5, 300)), random.normal(size=(outputs, 300))

    def with_gradients(multiply):
        def total(x, kernel):
            return (jax.vmap(multiply, (0, None))(x, kernel) ** 2).mean()

        return jax.tree.leaves(jax.jit(jax.value_and_grad(total, (0, 1)))(x, kernel))

    plain = with_gradients(lambda x, kernel: x @ kernel.T)
    for ours, theirs in zip(with_gradients(product), plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_stored_kernel_runs_over_blocks_then_pixels_then_channels():
    found = filters_of(np.arange(16)[None], Convolution.parse("1x2x4/2"))
    assert found[0, 0].tolist() == [[0, 2, 8, 10], [4, 6, 12, 14]]


@pytest.mark.parametrize(
    "flags",
    [{}, {"preset": "original"}, {"game_args": {"frame_size": [85, 50]}}],
    ids=["default", "original", "odd size"],
)
@pytest.mark.slow
def test_every_pixel_reaches_the_output(flags):
    agent = NewRun.of("dddqn", {"game": "Breakout", "replay_size": 1000, **flags}).agent.agent
    pixels = jnp.ones((1, agent.spec.stack, 1, *agent.spec.parts.shape))
    weights = jax.tree.map(
        jnp.abs, jax.jit(agent.network.init)(jax.random.key(0), as_image(pixels))
    )
    influence = jax.jit(jax.grad(lambda x: agent.network.apply(weights, as_image(x)).sum()))(pixels)
    assert (influence != 0).all()


def test_the_original_preset_is_the_network_of_the_paper():
    agent = NewRun.of("dddqn", {"game": "Pong", "preset": "original", "replay_size": 1000}).agent
    weights = agent.state_shapes.weights.params
    shapes = [leaf.shape[::-1] for leaf in jax.tree.leaves(weights) if leaf.ndim == 2]
    convolutions = [(8 * 8 * 4, 32), (4 * 4 * 32, 64), (3 * 3 * 64, 64)]
    assert shapes == [(7 * 7 * 64, 512), (512, 6), *convolutions, (7 * 7 * 64, 512), (512, 1)]


def test_pooling_halves_the_size():
    maps = jnp.array([[1, 5, 2], [3, 4, 0], [9, 0, 7]]).reshape(1, 3, 3, 1)
    assert max_pool(maps)[0, ..., 0].tolist() == [[5, 2], [9, 7]]


@given(st.integers(1, 2000))
def test_automatic_layers_leave_a_small_map(side):
    maps = jax.ShapeDtypeStruct((1, side, side, 1), "f4")
    for layer in auto_convolutions(side):
        conv = Conv(layer, LayerConfig())
        maps, _ = jax.eval_shape(conv.init_with_output, jax.random.key(0), maps)
    assert min(side, 5) <= maps.shape[1] <= 12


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
    torso = Torso.from_settings(settings_with(), ONE_NUMBER)
    q = QNetwork(torso, hidden=(), actions=3, dueling=True).apply(weights, jnp.ones((1, 1)))
    assert q.tolist() == [[8, 9, 13]]


def test_shared_streams_part_after_the_hidden_layers():
    torso = Torso.from_settings(settings_with(), ONE_NUMBER)
    network = QNetwork(torso, hidden=(4,), actions=3, dueling=True, bins=5, shared=True)
    params = jax.eval_shape(network.init, jax.random.key(0), jnp.ones((1, 1)))["params"]
    assert params["hidden_0"]["kernel"].shape == (4, 1)
    assert params["value"].keys() == {"output"}
    assert params["advantage"]["output"]["kernel"].shape == (3 * 5, 4)


def test_layer_norm_by_hand():
    params = {"kernel": jnp.array([[1.0], [5]]), "scale": jnp.array([2.0, 3]), "bias": jnp.ones(2)}
    dense = Dense(2, LayerConfig(), layer_norm=True)
    found = dense.apply({"params": params}, jnp.array([[7.0], [-1]]))
    np.testing.assert_allclose(found, [[-1, 4], [3, -2]], rtol=1e-4)


def around(module, spec=ONE_NUMBER):
    """Return a network with a user's torso, and its first weights."""
    settings = settings_with()
    network = QNetwork(Torso.from_settings(settings, spec, module), hidden=(), actions=2)
    normaliser = rl.Normaliser.from_settings(settings, spec)
    return network, rl.init_weights(network, jax.random.key(0), normaliser)


def test_a_users_torso_gets_a_batch_of_floats_nested_as_the_game_nests_it():
    given = []

    class Net(nn.Module):
        def __call__(self, observation):
            given.append(observation)
            return observation["pair"][0]

    camera = Box(0, 255, (4, 5, 3), np.uint8)
    spec = rl.EnvSpec(Dict(camera=camera, pair=Tuple([Discrete(3), Box(0, 9, (2,))])), TWO_ACTIONS)
    network, weights = around(Net(), spec)
    observation = jax.tree.map(lambda x: x + 2, spec.zero_observation(3, 2))
    assert rl.forward(network, weights, observation).shape == (3, 2, 2)
    (place, speed), picture = given[-1]["pair"], given[-1]["camera"]
    np.testing.assert_allclose(picture, np.full((6, 4, 5, 3), 2 / 255), rtol=1e-6)
    assert (place.tolist(), speed.tolist()) == ([[0, 0, 1]] * 6, [[2, 2]] * 6)


class Dropping(nn.Module):
    rate: float = 0.5

    @nn.compact
    def __call__(self, x, training):
        return nn.Dropout(self.rate, deterministic=not training)(jnp.tile(x, (1, 64)))


def test_dropout_is_for_training_only_and_changes_with_each_gradient_step():
    (network, weights), ones = around(Dropping()), jnp.ones((1, 1, 1))

    def loss(weights):
        q, weights = rl.forward_train(network, weights, ones)
        return q.sum(), weights, {}

    optimiser = rl.make_optimiser(settings_with(optimiser="sgd"))
    state, losses = rl.TrainState(weights, optimiser.init(weights.params), None), set()
    step = jax.jit(lambda state: rl.gradient_step(state, loss, optimiser, learning_rate=0))
    for _ in range(3):
        state, figures = step(state)
        losses.add(float(figures["loss"]))
    assert len(losses) == 3
    kernel = weights.params["q"]["output"]["kernel"]
    np.testing.assert_allclose(rl.forward(network, weights, ones)[0], kernel.sum(axis=1), 1e-4)


@pytest.mark.parametrize("output", [lambda x: x[:, 0], lambda x: x[..., None], lambda x: (x, x)])
def test_a_torso_must_return_rows_of_features(output):
    class Net(nn.Module):
        def __call__(self, x):
            return output(x)

    with pytest.raises(UserError, match=r"torso Net must return an array of \[batch, features\]"):
        around(Net())


def test_a_torso_that_fails_is_named_with_its_own_traceback():
    class Net(nn.Module):
        def __call__(self, x):
            return x.reshape(7)

    with pytest.raises(UserError, match=r"(?s)^The torso Net failed .*x\.reshape\(7\)"):
        around(Net())


def test_a_torsos_stored_name_brings_back_its_arguments():
    name, _ = load_torso(Dropping(rate=0.25))
    assert name.endswith("test_networks.py:Dropping(rate=0.25)")
    assert load_torso(name)[1].rate == 0.25


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fractions:Fraction", "is not a Flax module"),
        ("flax.linen:Dense", "(?s)failed as it was made.*features"),
    ],
)
def test_what_is_no_torso_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        load_torso(name)

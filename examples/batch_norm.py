"""A torso of your own: an ordinary Flax module, here with BatchNorm.

rlcli train dqn --game CartPole-v1 --torso examples/batch_norm.py:Net
"""

import flax.linen as nn


class Net(nn.Module):
    """Turns a batch of arrays into [batch, features]. The agent adds its heads."""

    width: int = 64

    @nn.compact
    def __call__(self, observation, train):
        x = nn.Dense(self.width, use_bias=False)(observation.reshape(len(observation), -1))
        return nn.relu(nn.BatchNorm(use_running_average=not train)(x))

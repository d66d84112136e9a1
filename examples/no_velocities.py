"""CartPole without its two velocities, which only a policy with a memory can make up for.

rlcli train ppo --game CartPole-v1 --wrapper examples/no_velocities.py:NoVelocities --network lstm
"""

import gymnasium


class NoVelocities(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        space = env.observation_space
        self.observation_space = gymnasium.spaces.Box(space.low[::2], space.high[::2])

    def observation(self, observation):
        return observation[::2]

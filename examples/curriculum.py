"""A curriculum: CartPole gets a long pole, which falls slowly, and which shrinks with each epoch.

rlcli train ppo --game CartPole-v1 --epoch-steps 10000 \\
    --callback examples/curriculum.py:shorter_pole

Validation and `rlcli test` keep the usual pole throughout.
"""


def shorter_pole(epoch):
    length = max(1.5 - epoch.step / 50_000, 0.5)
    epoch.envs.set_attr("length", length)
    epoch.envs.set_attr("polemass_length", 0.1 * length)

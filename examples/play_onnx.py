"""Play an exported policy with onnxruntime and Gymnasium alone: no JAX, and no rlcli.

python examples/play_onnx.py policy.onnx [SEED...]
"""

import json
import os
import sys
import time

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # else onnxruntime reports to its makers

import gymnasium
import numpy as np
import onnxruntime


class Atari(gymnasium.Env):
    """An Atari game as rlcli preprocesses it. It needs ale-py."""

    def __init__(self, game, frame_size, stack, frame_skip, noops, sticky_actions, max_frames, **_):
        from ale_py.vector_env import AtariVectorEnv

        name = game.removeprefix("ALE/").removesuffix("-v5")
        self.stack, (height, width) = stack, frame_size
        self.emulator = AtariVectorEnv(
            gymnasium.spec(f"ALE/{name}-v5").kwargs["game"],
            num_envs=1,
            img_height=height,
            img_width=width,
            stack_num=1,
            frameskip=frame_skip,
            maxpool=frame_skip > 1,
            noop_max=noops,
            repeat_action_probability=sticky_actions,
            max_num_frames_per_episode=max_frames,
            reward_clipping=False,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (frame,), _ = self.emulator.reset(seed=int(self.np_random.integers(2**31)))
        self.frames = frame.repeat(self.stack, axis=0)  # the first frame fills the stack
        return self.frames, {}

    def step(self, action):
        (frame,), reward, terminated, truncated, _ = self.emulator.step(np.int32([action]))
        self.frames = np.concatenate([self.frames[1:], frame])
        return self.frames, reward[0], terminated[0], truncated[0], {}


def make_env(metadata):
    """Make the game that the file names. Put your own wrappers around it here."""
    args = json.loads(metadata["game_args"])
    if "frame_skip" in args and "noops" in args:
        return Atari(metadata["game"], **args)
    return gymnasium.make(metadata["game"], **args)


def play(session, env, seed):
    """Return an episode's score, and the seconds that each decision took."""
    metadata = session.get_modelmeta().custom_metadata_map
    state = json.loads(metadata.get("initial_state", "null"))
    memory = {"state": np.float32([state])} if state else {}
    (observation, _), score, seconds, done = env.reset(seed=seed), 0.0, [], False
    while not done:
        start = time.perf_counter()
        action, *state = session.run(None, {"observation": np.array([observation]), **memory})
        seconds.append(time.perf_counter() - start)
        memory = {"state": state[0]} if state else {}
        observation, reward, terminated, truncated, _ = env.step(action[0])
        score, done = score + float(reward), terminated or truncated
    return score, seconds


def main(path, seeds, make_env=make_env):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # one observation is too little work to share out
    session = onnxruntime.InferenceSession(path, options)
    env = make_env(session.get_modelmeta().custom_metadata_map)
    returns, seconds = zip(*(play(session, env, int(seed)) for seed in seeds), strict=True)
    microseconds = round(1e6 * np.median(np.concatenate(seconds)))
    print(json.dumps({"mean": np.mean(returns), "microseconds": microseconds, "returns": returns}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:] or range(10))

"""Tiny games for several players, whose values can be worked out by hand."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Scripted(AECEnv):
    """Plays its `script`, whatever the actions: for each turn its player, the rewards, and who is
    terminated after it. All who are left at the end are `truncated`. A player sees the turn.
    """

    metadata = {"render_modes": []}  # noqa: RUF012
    possible_agents = ("a", "b")
    script = ()

    def observation_space(self, agent):
        return Discrete(len(self.script) + 1)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.turn, self.agents = 0, list(self.possible_agents)
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, False) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.script[0][0]

    def observe(self, agent):
        return self.turn

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        _, rewards, terminated = self.script[self.turn]
        self.turn, self._cumulative_rewards[agent] = self.turn + 1, 0
        self.rewards = {each: rewards.get(each, 0) for each in self.agents}
        self._accumulate_rewards()
        self.terminations |= dict.fromkeys(terminated, True)
        if self.turn < len(self.script):
            self.agent_selection = self.script[self.turn][0]
        else:
            self.truncations = {each: not self.terminations[each] for each in self.agents}
        self._deads_step_first()


class LoserNeverLast(Scripted):
    script = ("a", {}, ""), ("b", {}, ""), ("a", {"a": 1, "b": -1}, "ab")


class PaidOutOfTurn(Scripted):
    """b moves twice in a row, and both of its moves pay a."""

    script = ("a", {}, ""), ("b", {"a": 2}, ""), ("b", {"a": 1, "b": 4}, ""), ("a", {"a": 8}, "ab")


class LeavesEarly(Scripted):
    """a leaves on b's move, and is not paid what follows. b is cut off."""

    script = ("a", {"a": 1}, ""), ("b", {"a": 2}, "a"), ("b", {"a": 16, "b": 4}, "")


class Nim(AECEnv):
    """Take 1 to 3 of the stones. Whoever takes the last wins, so leave a multiple of four."""

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012
    possible_agents = ("first", "second")

    def __init__(self, stones=10, render_mode=None):
        self.most, self.render_mode = stones, render_mode

    def observation_space(self, agent):
        return Dict(observation=Discrete(self.most + 1), action_mask=Box(0, 1, (3,), np.int8))

    def action_space(self, agent):
        return Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.stones, self.agents, self.agent_selection = self.most, [*self.possible_agents], "first"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, False) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        mask = (np.arange(1, 4) <= self.stones).astype(np.int8)
        return {"observation": self.stones, "action_mask": mask}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        self.stones -= action
        if not self.stones:
            self.rewards = {each: 1 if each == agent else -1 for each in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        self.agent_selection = "second" if agent == "first" else "first"

    def render(self):
        return f"[{'o' * self.stones}]"


def perfect(observation):
    return observation["observation"] % 4 or 1


def takes_three(observation):
    return 3


class Stuck(Nim):
    def observe(self, agent):
        seen = super().observe(agent)
        return seen | {"action_mask": seen["action_mask"] * (agent == "first")}


class WrongShape(Nim):
    def observe(self, agent):
        return super().observe(agent) | ({"observation": [1, 2]} if agent == "second" else {})


class NeverLeaves(Nim):
    def _was_dead_step(self, action):
        pass


class Stranger(Nim):
    def reset(self, seed=None, options=None):
        super().reset()
        self.agents.append("third")
        self.agent_selection = "third"
        self._cumulative_rewards["third"] = self.terminations["third"] = 0
        self.truncations["third"], self.infos["third"] = False, {}


class Signal(ParallelEnv):
    """A speaker sees one of two doors and says a word. A listener, who joins then, picks a door.

    Their spaces differ. Both get 1 for the right door.
    """

    metadata = {"render_modes": []}  # noqa: RUF012
    possible_agents = ("speaker", "listener")

    def observation_space(self, agent):
        return Discrete(2) if agent == "speaker" else Box(0, 1, (3,))

    def action_space(self, agent):
        return Discrete(3 if agent == "speaker" else 2)

    def reset(self, seed=None, options=None):
        self.door, self.agents = int(np.random.default_rng(seed).integers(2)), ["speaker"]
        return {"speaker": self.door}, {"speaker": {}}

    def state(self):
        return np.array([self.door], np.float32)

    def step(self, actions):
        is_over = "listener" in actions
        seen = {"speaker": self.door, "listener": np.eye(3, dtype="f4")[actions["speaker"]]}
        reward = float(is_over and actions["listener"] == self.door)
        self.agents = [] if is_over else list(seen)
        return seen, *(dict.fromkeys(seen, each) for each in (reward, is_over, False, {}))


class Lift(ParallelEnv):
    """Two with forces of different sizes and ranges must each match a target."""

    metadata = {"render_modes": []}  # noqa: RUF012
    possible_agents = ("small", "large")

    def observation_space(self, agent):
        return Box(-1, 1, (1,))

    def action_space(self, agent):
        return Box(-1, 1, (1,)) if agent == "small" else Box(0, 10, (2,))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.zeros(1, "f4")), {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        reward = -abs(actions["small"][0] + 0.5) - abs(actions["large"] - 8).sum() / 10
        each = np.zeros(1, "f4"), reward, True, False, {}
        self.agents = []
        return tuple(dict.fromkeys(self.possible_agents, x) for x in each)


class NoInfos(Signal):
    def reset(self, seed=None, options=None):
        return super().reset(seed)[0]


class NeverZeroes(PaidOutOfTurn):
    def step(self, action):
        before = self._cumulative_rewards[agent := self.agent_selection]
        super().step(action)
        if agent in self.agents:
            self._cumulative_rewards[agent] += before


class EmptiesAgents(Nim):
    def step(self, action):
        super().step(action)
        self.agents = self.agents * bool(self.stones)


class Duel(ParallelEnv):
    """Both get 0.2 for each round. Once one plays 0 and the other does not, that one loses 1.

    Its players are numbered from 1, and its masks come only after the first round.
    """

    metadata = {"render_modes": []}  # noqa: RUF012
    possible_agents = (1, 2)

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(9)

    def state(self):
        return np.concatenate([np.zeros(1) for _ in self.agents])

    def reset(self, seed=None, options=None):
        self.agents = [1, 2]
        return dict.fromkeys(self.agents, np.zeros(1, "f4")), {}

    def step(self, actions):
        lead = bool(actions[1]) - bool(actions[2])
        self.agents = [] if lead else [1, 2]
        seen = None if lead else np.zeros(1, "f4")
        each = seen, 0, bool(lead), False, {"action_mask": np.arange(9) < 8}
        tables = [dict.fromkeys((1, 2), x) for x in each]
        return tables[0], {1: 0.2 + lead, 2: 0.2 - lead}, *tables[2:]


class Toil(Scripted):
    script = [("a", {"a": -1, "b": -1}, ""), ("b", {"a": -1, "b": -1}, "")] * 2

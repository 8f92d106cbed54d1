"""Trains Stable-Baselines3's PPO on the intersection, with one policy for all vehicles.

pip install stable-baselines3
python examples/train_sb3.py
"""

import argparse
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from opencda_marl.envs import FixedSlots, TrafficEnv, parallel_env

PROFILE = "marl/intersection/mappo"
SLOTS = 24
REWARD_SCALE = 0.01


class SlotsAsVecEnv(VecEnv):
    """Exposes each slot as one SB3 environment, with one episode for each trip in that slot."""

    def __init__(self, slots: FixedSlots) -> None:
        self.slots, self.names = slots, slots.possible_agents
        first = self.names[0]
        super().__init__(len(self.names), slots.observation_space(first), slots.action_space(first))

    def reset(self) -> np.ndarray:
        return self._stack_observations(self.slots.reset()[0])

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = dict(zip(self.names, actions, strict=True))

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        # An empty slot counts as an episode that ends immediately.
        dones = self.observations[:, -1] == 0
        by_agent, rewards, _, _, infos = self.slots.step(self.actions)
        for row, name in enumerate(self.names):
            dones[row] |= "outcome" in infos[name]
            if infos[name].get("outcome") == "timeout":
                final = np.append(by_agent[name][:-1], 1)
                infos[name] |= {"TimeLimit.truncated": True, "terminal_observation": final}
        observations = self._stack_observations(by_agent) if self.slots.agents else self.reset()
        return observations, REWARD_SCALE * np.array([*rewards.values()]), dones, [*infos.values()]

    def _stack_observations(self, by_agent: dict[str, np.ndarray]) -> np.ndarray:
        self.observations = np.stack([by_agent[name] for name in self.names])
        return self.observations

    def close(self) -> None:
        self.slots.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.slots, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.slots, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def success_rate(model: Any, env: TrafficEnv, stream: str, episodes: int) -> tuple[float, int]:
    """Return the success rate and the vehicle count. Without slots, the model drives them all."""
    vehicles = successes = 0
    for episode in range(episodes):
        by_agent, _ = env.reset(options={"stream": stream, "episode": episode})
        while env.agents:
            batch = np.array([np.append(by_agent[agent], 1) for agent in env.agents])
            actions, _ = model.predict(batch, deterministic=True)
            by_agent, _, _, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
            outcomes = [info["outcome"] for info in infos.values() if "outcome" in info]
            vehicles, successes = vehicles + len(outcomes), successes + outcomes.count("success")
    return successes / vehicles, vehicles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_500_000, help="slot steps to train for")
    parser.add_argument("--episodes", type=int, default=20, help="episodes to evaluate")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    env = parallel_env(PROFILE)
    model = PPO(
        "MlpPolicy",
        SlotsAsVecEnv(FixedSlots(env, SLOTS, overflow_action=np.ones(1, np.float32))),
        learning_rate=lambda remaining: 2e-3 * remaining,
        n_steps=256,
        batch_size=512,
        n_epochs=4,
        gamma=0.97,
        gae_lambda=0.9,
        seed=0,
    )
    rate, vehicles = success_rate(
        model.learn(arguments.steps), env, "evaluation", arguments.episodes
    )
    print(f"Success on {vehicles:,} unseen vehicles: {rate:.2%}")
    env.close()


if __name__ == "__main__":
    main()

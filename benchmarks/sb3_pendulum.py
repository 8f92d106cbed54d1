"""Stable-Baselines3 on Pendulum, with the tuned settings of RL Baselines3 Zoo 2.9.2."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from reference_tasks import ActionFunction, Pendulum
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise

from sim_bridge.arrays import Floats

# By name: the class, the number of environments, and the settings that differ from its defaults.
PEERS: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "sb3_sac": (SAC, 1, {"learning_rate": 1e-3}),
    "sb3_td3": (
        TD3,
        1,
        {
            "gamma": 0.98,
            "buffer_size": 200_000,
            "learning_starts": 10_000,
            "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        },
    ),
    "sb3_ppo": (
        PPO,
        4,
        {
            "n_steps": 1024,
            "gamma": 0.9,
            "learning_rate": 1e-3,
            "use_sde": True,
            "sde_sample_freq": 4,
        },
    ),
}


def train_peer(
    name: str, seed: int, step_count: int, evaluation_count: int
) -> Iterator[tuple[int, ActionFunction]]:
    """Yield the steps so far and the deterministic policy, at `evaluation_count` even intervals."""
    model_class, world_count, settings = PEERS[name]
    environment = make_vec_env(Pendulum.ENVIRONMENT_ID, world_count, seed)
    model = model_class("MlpPolicy", environment, seed=seed, device="cpu", **settings)

    def compute_actions(states: Floats) -> Floats:
        torques, _ = model.predict(states[:, 0], deterministic=True)
        return model.policy.scale_action(torques)[:, None]

    for _ in range(evaluation_count):
        model.learn(step_count // evaluation_count, reset_num_timesteps=False)
        yield model.num_timesteps, compute_actions

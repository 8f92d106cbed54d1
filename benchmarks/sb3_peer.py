"""Stable-Baselines3 on the PettingZoo environment: one shared policy, and one world per core."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
from cases import ROOT

from opencda_marl.envs import FixedSlots, parallel_env
from opencda_marl.parallel.pool import WorkerPool

sys.path.append(str(ROOT / "examples"))

PROFILE = "marl/intersection/mappo"
_WORKER_COUNT = 2
# For each learner, the fastest of five or six settings under race.py on seed 100.
SETTINGS: dict[str, dict[str, Any]] = {
    "sb3_ppo": {
        "learning_rate": 2e-3,
        "n_steps": 64,
        "batch_size": 512,
        "n_epochs": 8,
        "gae_lambda": 0.9,
        "clip_range": 0.3,
    },
    "sb3_sac": {
        "learning_rate": 1.5e-3,
        "train_freq": 1,
        "n_steps": 10,
        "batch_size": 128,
        "tau": 0.05,
        "ent_coef": 0.005,
    },
}
_COMMON_SETTINGS: dict[str, Any] = {
    "slots": 20,
    "threads": 1,
    "gamma": 0.97,
    "width": 64,
    "throttle": 0.3,
}


class EnvWorker:
    def __init__(self, seed: int, slots: int) -> None:
        from train_sb3 import SlotsAsVecEnv

        env = parallel_env(PROFILE, {"seed": seed})
        self._env = SlotsAsVecEnv(FixedSlots(env, slots, overflow_action=np.ones(1, np.float32)))

    def reset(self) -> Any:
        return self._env.reset()

    def step(self, actions: np.ndarray) -> Any:
        return self._env.step(actions)

    def close(self) -> None:
        self._env.close()

    def get_spaces(self) -> tuple[Any, Any]:
        return self._env.observation_space, self._env.action_space


@contextmanager
def open_model(name: str, seed: int, overrides: dict[str, Any]) -> Iterator[Any]:
    settings = _COMMON_SETTINGS | SETTINGS[name] | overrides
    slots, threads, width, throttle = map(settings.pop, ("slots", "threads", "width", "throttle"))
    factories = [partial(EnvWorker, seed + 1000 * worker, slots) for worker in range(_WORKER_COUNT)]
    with WorkerPool(factories, lambda: None) as pool:
        import torch
        from stable_baselines3 import PPO, SAC
        from train_sb3 import SlotsAsVecEnv

        class PooledVecEnv(SlotsAsVecEnv):
            def __init__(self) -> None:
                self.slots, self.render_mode = self, None  # type: ignore[assignment]
                super(SlotsAsVecEnv, self).__init__(
                    _WORKER_COUNT * slots, *pool.run_call(0, EnvWorker.get_spaces)
                )

            def reset(self) -> np.ndarray:
                return np.concatenate(
                    [pool.run_call(worker, EnvWorker.reset) for worker in range(_WORKER_COUNT)]
                )

            def step_async(self, actions: np.ndarray) -> None:
                self._pending = [
                    pool.submit_call(worker, EnvWorker.step, part)
                    for worker, part in enumerate(np.split(actions, _WORKER_COUNT))
                ]

            def step_wait(self) -> Any:
                *arrays, infos = zip(*map(pool.wait_for_result, self._pending), strict=True)
                return *map(np.concatenate, arrays), [info for batch in infos for info in batch]

        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)
        torch.distributions.Distribution.set_default_validate_args(False)
        learner, network = PPO if name == "sb3_ppo" else SAC, {"net_arch": [width, width]}
        model: Any = learner(
            "MlpPolicy", PooledVecEnv(), seed=seed, policy_kwargs=network, **settings
        )
        # The built-in actors start with a bias towards full throttle, so these get one too.
        head = model.policy.action_net if name == "sb3_ppo" else model.actor.mu
        torch.nn.init.constant_(head.bias, throttle)
        yield model


def create_scorer(model: Any, seed: int, episodes: int) -> Callable[[Any], float]:
    from train_sb3 import success_rate

    policy = copy.deepcopy(model.policy)

    def score_weights(weights: Any) -> float:
        policy.load_state_dict(weights)
        with closing(parallel_env(PROFILE, {"seed": seed})) as env:
            # Two episodes are enough to reject weights that are far below the target.
            if success_rate(policy, env, "validation", 2)[0] < 0.8:
                return 0.0
            return success_rate(policy, env, "validation", episodes)[0]

    return score_weights

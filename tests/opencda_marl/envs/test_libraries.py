"""Runs the environments under the real third-party libraries."""

import re
from contextlib import closing

import numpy as np
import pytest

from opencda_marl.envs import FixedSlots, parallel_env
from tests.support import FLAGSHIP, ROOT

SLOT_COUNT = 12

pytestmark = pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL is tested using")


def open_slots(overrides=None):
    env = parallel_env(FLAGSHIP, {"scenario.time.arrivals_s": 5} | (overrides or {}))
    return closing(FixedSlots(env, SLOT_COUNT))


def run_full_throttle(slots, seed):
    """Return the observations, rewards and infos of each step of one episode."""
    slots.reset(seed=seed)
    steps = []
    while slots.agents:
        observations, rewards, _, _, infos = slots.step(dict.fromkeys(slots.agents, np.ones(1)))
        steps.append([list(part.values()) for part in (observations, rewards, infos)])
    return steps


def test_supersuit_copies_match_environments_with_consecutive_seeds():
    import supersuit

    with open_slots() as slots:
        episodes = [run_full_throttle(slots, seed) for seed in (4, 5)]
        single_env = supersuit.pettingzoo_env_to_vec_env_v1(slots)
    with closing(supersuit.concat_vec_envs_v1(single_env, 2)) as vector_env:
        vector_env.reset(seed=4)
        actions = np.ones((2 * SLOT_COUNT, 1), np.float32)
        steps = [vector_env.step(actions) for _ in range(max(map(len, episodes)))]
    for copy_index, episode in enumerate(episodes):
        rows = slice(copy_index * SLOT_COUNT, (copy_index + 1) * SLOT_COUNT)
        for step, expected_step in zip(steps, episode, strict=False):
            observations, rewards, terminations, _, infos = (part[rows] for part in step)
            expected_observations, expected_rewards, expected_infos = expected_step
            final_observations = [info.pop("terminal_observation", None) for info in infos]
            if terminations.all():  # SuperSuit has already reset this copy.
                observations = final_observations
            np.testing.assert_array_equal(observations, expected_observations)
            np.testing.assert_allclose(rewards, expected_rewards, rtol=1e-6)
            assert infos == expected_infos


def test_torchrl_rollout_matches_the_environment_to_the_end_of_the_episode():
    import torch
    from torchrl.envs import PettingZooWrapper

    def apply_full_throttle(tensordict):
        return tensordict.set(("slot", "action"), torch.ones(SLOT_COUNT, 1))

    with open_slots() as slots:
        observations, rewards, _ = zip(*run_full_throttle(slots, seed=4), strict=True)
        env = PettingZooWrapper(slots)
        rollout = env.rollout(
            1000, apply_full_throttle, auto_reset=False, tensordict=env.reset(seed=4)
        )
    np.testing.assert_array_equal(rollout["next", "slot", "observation"], observations)
    np.testing.assert_allclose(rollout["next", "slot", "reward"][..., 0], rewards, rtol=1e-6)
    assert rollout["next", "done"][-1]


def test_torchrl_accepts_the_specs_with_a_path_action():
    from torchrl.envs import PettingZooWrapper, check_env_specs

    with open_slots({"agents.path_action": "learn_path"}) as slots:
        env = PettingZooWrapper(slots)
        check_env_specs(env)
        assert env.rollout(5)["slot", "action", "path"].shape == (5, SLOT_COUNT)


def test_reset_infos_support_lookups():
    with open_slots() as slots:
        observations, infos = slots.reset(seed=0)
    assert infos["slot_0"]["vehicle"] == "vehicle_0"
    for slot, info in infos.items():
        assert info["active"] == info.get("active") == observations[slot][-1]
        assert "active" in info and "outcome" not in info and info.get("outcome") is None


def test_documented_library_example_runs():
    text = (ROOT / "docs/environments.md").read_text("utf-8")
    code = re.search(r"```python\n(import supersuit.*?)```", text, re.DOTALL)[1]
    namespace = {}
    exec(code, namespace)
    assert namespace["is_active"].shape == (50, 32)
    assert namespace["is_active"].any()

"""Measures the cost of the shield and of the scheduler, on one core."""

import time
from contextlib import closing

import numpy as np
from cases import FLAGSHIP
from stepping import load_pretrained_policy, run_bridge

from opencda_marl.config.loader import load_profile
from opencda_marl.rollout.assembly import open_simulation
from sim_bridge.arrays import Floats
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.types import Observation

_REPEAT_COUNT = 3


def _measure_replay_rate(
    overrides: dict[str, object], world_count: int, actions: list[Floats], use_policy: bool
) -> float:
    """Return vehicle-seconds per second. An empty `actions` is first filled by an untimed run."""
    simulation = open_simulation(load_profile(FLAGSHIP, overrides))
    policy = load_pretrained_policy()

    def record_actions(observation: Observation) -> Floats:
        if use_policy:
            actions.append(policy.compute_actions(observation, explore=False)[0])
        else:
            actions.append(np.ones(len(observation.ids)))
        return actions[-1]

    with closing(simulation.backend):
        if not actions:
            run_bridge(simulation, world_count, record_actions)
        recorded = iter(actions)
        vehicle_seconds, wall_s = run_bridge(simulation, world_count, lambda _: next(recorded))
    return vehicle_seconds / wall_s


def compare_shield_rates(
    demand_vph: int, world_count: int, use_policy: bool
) -> tuple[float, float]:
    """Return the median rates with and without the shield, which are measured alternately.

    The vehicles follow the shipped policy if `use_policy`, and are otherwise at full throttle.
    """
    actions: dict[str, list[Floats]] = {"shield": [], "none": []}
    rates = [
        [
            _measure_replay_rate(
                {"scenario.demand_vph": demand_vph, "agents.action_filter": name},
                world_count,
                actions[name],
                use_policy,
            )
            for name in actions
        ]
        for _ in range(_REPEAT_COUNT)
    ]
    shielded_rate, unshielded_rate = np.median(rates, axis=0)
    return shielded_rate, unshielded_rate


def measure_scheduler_speed(demand_vph: int) -> tuple[float, float]:
    """Return the arrival time per second of wall time in one world, and the longest step in s."""
    profile = load_profile("baselines/intersection/scheduler", {"scenario.demand_vph": demand_vph})
    task, traffic, backend = open_simulation(profile)
    durations_s: list[float] = []
    with closing(backend):
        for number in range(1 + _REPEAT_COUNT):
            bridge = Bridge(task, backend, [traffic.generate_episode(Stream.TRAINING, number)])
            while bridge.episodes:
                start_s = time.perf_counter()
                bridge.step(np.zeros(0))
                if number > 0:  # The first episode loads the kernels.
                    durations_s.append(time.perf_counter() - start_s)
    return _REPEAT_COUNT * profile.scenario.time.arrivals_s / sum(durations_s), max(durations_s)

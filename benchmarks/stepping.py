"""Measures stepping rates on one core, in simulated vehicle-seconds per second.

The shipped policy drives once, while its actions and the calls to SUMO are recorded. The bridge,
the environment and bare libsumo then each replay exactly that traffic.
"""

import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np
import torch
from cases import FLAGSHIP

from opencda_marl.config.catalogue import PRETRAINED_DIRECTORY
from opencda_marl.config.loader import load_profile
from opencda_marl.envs import parallel_env
from opencda_marl.learners.contract import Policy, Views
from opencda_marl.learners.factory import build_policy
from opencda_marl.learners.process_setup import configure_torch_process
from opencda_marl.parallel.pool import PendingCall
from opencda_marl.rollout.assembly import Simulation, open_simulation
from opencda_marl.rollout.collector import CollectionResult, Collector, export_weights
from opencda_marl.rollout.collector_pool import start_collector_pool
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.learner_checkpoints import load_weights
from sim_bridge.arrays import Floats
from sim_bridge.backends.base import Backend
from sim_bridge.backends.sumo.backend import SumoBackend
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.types import Observation

Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_REPEAT_COUNT = 5
_STEP_COUNTS = {1: 5000, 8: 400, 16: 900}  # By world count.
_HIGHWAY_ENV_DURATION_S = 5.0


class RecordingProxy:
    """Forwards to libsumo, and appends each call that changes the simulation to `calls`."""

    def __init__(self, target: Any, calls: list[Call]) -> None:
        self._target, self._calls = target, calls

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        return attribute if name.startswith("get") else RecordingProxy(attribute, self._calls)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._calls.append((self._target, args, kwargs))
        return self._target(*args, **kwargs)


class RecordingBackend(SumoBackend):
    """Records the calls to libsumo that follow a reset."""

    def __init__(self, roads: RoadMap) -> None:
        super().__init__(roads, False, False)
        self.calls: list[Call] = []

    def reset(self, world_count: int) -> None:
        super().reset(world_count)
        self.session.sumo = RecordingProxy(self.session.sumo, self.calls)


def load_pretrained_policy() -> Policy:
    configure_torch_process()
    policy = build_policy(load_profile(FLAGSHIP))
    load_weights(Checkpoint(PRETRAINED_DIRECTORY / "checkpoints" / "best"), policy, "policy.")
    return policy


def run_bridge(
    simulation: Simulation, world_count: int, compute_actions: Callable[[Observation], Floats]
) -> tuple[float, float]:
    """Return the simulated vehicle-seconds and the wall time."""
    task, traffic, backend = simulation
    episodes = (traffic.generate_episode(Stream.TRAINING, number) for number in count())
    first_episodes = [next(episodes) for _ in range(world_count)]
    bridge = Bridge(task, backend, first_episodes, get_next_episode=lambda _: next(episodes))
    start_s = time.perf_counter()
    for _ in range(_STEP_COUNTS[world_count]):
        bridge.step(compute_actions(bridge.observation))
    return bridge.vehicle_seconds, time.perf_counter() - start_s


def measure_bridge_rates(world_count: int, include_stock: bool = True) -> dict[str, float]:
    """`bare` uses the bridge's own network. `stock` keeps lane changes and right of way."""
    policy, simulation = load_pretrained_policy(), open_simulation(load_profile(FLAGSHIP))
    roads = simulation.task.roads
    actions: list[Floats] = []

    def record_actions(observation: Observation) -> Floats:
        actions.append(policy.compute_actions(observation, explore=False)[0])
        return actions[-1]

    with closing(RecordingBackend(roads)) as recorder:
        recording = simulation._replace(backend=recorder)
        vehicle_seconds, _ = run_bridge(recording, world_count, record_actions)
        calls = recorder.calls.copy()

    def time_bridge() -> float:
        recorded = iter(actions)
        return run_bridge(simulation, world_count, lambda _: next(recorded))[1]

    def time_libsumo(backend: Backend) -> float:
        backend.reset(world_count)
        start_s = time.perf_counter()
        for function, args, kwargs in calls:
            function(*args, **kwargs)
        return time.perf_counter() - start_s

    with closing(simulation.backend) as backend:
        pairs_s = [(time_bridge(), time_libsumo(backend)) for _ in range(_REPEAT_COUNT)]
    times_s = dict(zip(("bridge", "bare"), np.median(pairs_s, axis=0), strict=True))
    if include_stock:
        with closing(SumoBackend(roads, False, True)) as stock_backend:
            times_s["stock"] = np.median(
                [time_libsumo(stock_backend) for _ in range(_REPEAT_COUNT)]
            )
    return {name: vehicle_seconds / float(time_s) for name, time_s in times_s.items()}


def measure_environment_rate() -> float:
    """Replay the policy's actions in one PettingZoo environment, including its resets."""
    policy, actions, rates = load_pretrained_policy(), [], []
    with closing(parallel_env(FLAGSHIP)) as env:
        parts = env.layout.parts

        @torch.inference_mode()
        def compute_actions(observations: dict[str, Floats]) -> dict[str, Floats]:
            rows = torch.from_numpy(np.array([observations[agent] for agent in env.agents]))
            state, unused = rows[:, parts["state"]], torch.ones(len(rows))
            context = rows[:, parts["context"]].reshape(len(rows), env.profile.MARL.neighbours, -1)
            lengths = rows[:, parts["context_length"]][:, 0].long()
            views = Views(state, context, lengths, state[:, -2:], unused, unused, unused)
            speeds, _ = policy.decide(views, explore=False)
            return dict(zip(env.agents, speeds.numpy()[:, None], strict=True))

        decision_count = 0
        observations, _ = env.reset(seed=0)
        for _ in range(_STEP_COUNTS[1]):
            decision_count += sum(int(observations[a][parts["on_road"]][0]) for a in env.agents)
            actions.append(compute_actions(observations))
            observations = env.step(actions[-1])[0]
            if not env.agents:
                observations, _ = env.reset()
        vehicle_seconds = decision_count * env.profile.scenario.time.decision_s
        for _ in range(_REPEAT_COUNT):
            start_s = time.perf_counter()
            env.reset(seed=0)
            for step_actions in actions:
                env.step(step_actions)
                if not env.agents:
                    env.reset()
            rates.append(vehicle_seconds / (time.perf_counter() - start_s))
    return float(np.median(rates))


def measure_highway_env_rate() -> float:
    """Step its default multi-agent intersection. All vehicles count, not only its two agents."""
    import gymnasium
    import highway_env  # noqa: F401 - registers its environments

    env: Any = gymnasium.make("intersection-multi-agent-v2", disable_env_checker=True).unwrapped
    env.reset(seed=0)
    env.action_space.seed(0)
    vehicle_seconds = elapsed_s = 0.0
    while elapsed_s < _HIGHWAY_ENV_DURATION_S:
        vehicle_seconds += len(env.road.vehicles) / env.config["policy_frequency"]
        action, start_s = env.action_space.sample(), time.perf_counter()
        _, _, terminated, truncated, _ = env.step(action)
        elapsed_s += time.perf_counter() - start_s
        if terminated or truncated:
            env.reset()  # Its resets are slow, and are not timed.
    return vehicle_seconds / elapsed_s


def measure_collection_rate(worker_count: int, round_count: int = 60) -> float:
    """Collect rollouts as in training, with the policy acting but without a learner.

    Each worker has 16 worlds. One worker with 32 is slower, which would overstate the scaling.
    """
    profile, weights = load_profile(FLAGSHIP), export_weights(load_pretrained_policy())
    world_count, workers = 16 * worker_count, range(worker_count)
    quota = profile.MARL.learner_settings.rollout_decisions // worker_count
    with start_collector_pool(profile, worker_count, lambda: None) as pool:
        for worker in workers:
            numbers = list(range(worker, world_count, worker_count))
            pool.run_call(
                worker, Collector.start_training_episodes, weights, numbers, world_count, 0
            )

        def submit_collection(worker: int) -> PendingCall[CollectionResult]:
            return pool.submit_call(worker, Collector.collect_rollout, weights, quota, 1.0)

        for timed_rounds in (round_count // 6, round_count):  # The first pass fills the roads.
            start_s, vehicle_seconds = time.perf_counter(), 0.0
            pending = [submit_collection(worker) for worker in workers]
            for remaining in reversed(range(timed_rounds)):
                running, pending = pending, []
                for worker, result in pool.iter_completed_results(running):
                    vehicle_seconds += result.vehicle_seconds
                    if remaining:
                        pending.append(submit_collection(worker))
        return vehicle_seconds / (time.perf_counter() - start_s)


def compare_worker_counts() -> tuple[float, float]:
    """Return the collection rates of two workers and of one, measured alternately."""
    pairs = [(measure_collection_rate(2), measure_collection_rate(1)) for _ in range(_REPEAT_COUNT)]
    two_workers, one_worker = np.median(pairs, axis=0)
    return float(two_workers), float(one_worker)

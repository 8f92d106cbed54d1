"""Times each learner's updates on generated experience, on the CPU and on a GPU if there is one.

    PYTHONPATH=. python benchmarks/update.py [LEARNER...]

It needs torch, numpy and pydantic, and neither SUMO nor numba.
"""

import argparse
import time

import numpy as np
import torch

from opencda_marl.api.learners import LEARNERS
from opencda_marl.api.registry import load_implementation
from opencda_marl.learners.contract import Problem
from opencda_marl.learners.process_setup import configure_torch_process
from opencda_marl.learners.storage.rollout import TERMINAL, Rollout
from sim_bridge.features import CONTEXT_FEATURES, STATE_FEATURES
from sim_bridge.types import NO_ROW, Observation

_VEHICLE_COUNT = 256
_ROUND_COUNT = 10
_WARM_UP_COUNT = 3
# The probability that a vehicle of the standard task has 0, 1, ... 4 rows of context.
_NEIGHBOUR_COUNT_PROBABILITIES = (0.5, 0.12, 0.1, 0.1, 0.18)


def generate_rollout(decisions: int, rng: np.random.Generator) -> Rollout:
    def sample_normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    row_count, max_neighbours = decisions + _VEHICLE_COUNT, len(_NEIGHBOUR_COUNT_PROBABILITIES) - 1
    groups, source = rng.integers(2, size=row_count), np.arange(decisions)
    observations = Observation(
        ids=np.arange(row_count) % _VEHICLE_COUNT,
        state=sample_normal(row_count, len(STATE_FEATURES) + 2),
        context=sample_normal(row_count, max_neighbours, len(CONTEXT_FEATURES)),
        lengths=rng.choice(max_neighbours + 1, row_count, p=_NEIGHBOUR_COUNT_PROBABILITIES),
        preferences=np.array([(0.6, 0.4), (0.4, 0.6)], dtype=np.float32)[groups],
        groups=groups,
        team_sizes=rng.integers(8, 20, row_count),
        decisions_left=40 * rng.random(row_count, dtype=np.float32),
        worlds=np.zeros(row_count, dtype=np.int64),
        steps=np.arange(row_count) // _VEHICLE_COUNT,
        neighbour_rows=np.full((row_count, max_neighbours), NO_ROW),
        leader_rows=np.full(row_count, NO_ROW),
    )
    successor = np.where(rng.random(decisions) < 1 / 40, TERMINAL, source + _VEHICLE_COUNT)
    actions, log_probs = np.tanh(sample_normal(decisions)), -np.ones(decisions, dtype=np.float32)
    return Rollout(
        observations,
        source,
        successor,
        actions,
        log_probs,
        sample_normal(decisions, 2),
        sample_normal(decisions, 2),
        executed_actions=actions,
    )


def measure_update_rate(name: str, device: str) -> float:
    entry, rng = LEARNERS[name], np.random.default_rng(0)
    settings = entry.settings.model_validate(
        {"critic_mode": "vector"} if entry.vector_rewards else {}
    )
    team_mean = entry.reward_aggregation == "team_mean"
    widths = len(STATE_FEATURES) + 2, len(CONTEXT_FEATURES), 2
    problem = Problem(*widths, entry.vector_rewards, team_mean, device=device)
    learner = load_implementation(entry.implementation)(problem, settings)
    rollouts = [
        generate_rollout(learner.settings.rollout_decisions, rng) for _ in range(_ROUND_COUNT)
    ]
    for batch in (rollouts[:_WARM_UP_COUNT], rollouts):
        start_s = time.perf_counter()
        for rollout in batch:
            learner.learn(rollout, 0.5)  # Reading its metrics waits for a GPU.
    return sum(map(len, rollouts)) / (time.perf_counter() - start_s)


def main() -> None:
    neural_names = [name for name, entry in LEARNERS.items() if not entry.tabular]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "learners", nargs="*", metavar="LEARNER", help=f"of {', '.join(neural_names)}"
    )
    names = parser.parse_args().learners or neural_names
    if unknown := set(names) - set(neural_names):
        parser.error(f"LEARNER must be one of {', '.join(neural_names)}, not {unknown.pop()}")
    configure_torch_process()
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    print(f"| Decisions learned per second | {' | '.join(devices)} |\n|---|{'--:|' * len(devices)}")
    for name in names:
        rates = (f"{measure_update_rate(name, device):,.0f}" for device in devices)
        print(f"| `{name}` | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()

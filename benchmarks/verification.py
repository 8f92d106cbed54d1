"""Trains the built-in learners on tasks without traffic, and prints docs/verification.md's table.

    python benchmarks/verification.py [STUDY...] [--seeds SEED...]

A STUDY is a task, such as `pendulum`, or one experiment, such as `pendulum/isac`. Repeat the
command to resume an interrupted study.
"""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from cases import Case, ResultRow, ResultStore, format_table_header, format_table_row
from learner_adapter import train_learner
from reference_tasks import (
    ActionFunction,
    CooperativeSpread,
    Pendulum,
    ReferenceTask,
    SimpleSpread,
    evaluate_episodes,
)
from sb3_pendulum import PEERS, train_peer

from opencda_marl.learners.process_setup import configure_torch_process

# The settings were tuned on seeds 100 and 101.
SEEDS = (0, 1, 2)
EVALUATION_COUNT = 5
_TRAINING_STREAM, _EVALUATION_STREAM = range(2)


class Study(NamedTuple):
    task_class: type[ReferenceTask]
    evaluation_episodes: int
    metric: str  # The key of `evaluate_episodes` that the table shows.
    decimals: int
    target_score: float = np.inf  # Training stops at the first evaluation that reaches it.


class Experiment(NamedTuple):
    algorithm: str  # A registered learner, or a key of `PEERS`.
    step_count: int
    world_count: int = 1
    settings: dict[str, Any] | None = None
    guidance_weight: float = 0.0


STUDIES = {
    "pendulum": Study(Pendulum, 100, "mean_return", decimals=0),
    "simple_spread": Study(SimpleSpread, 500, "mean_return", decimals=1, target_score=-17.8),
    "cooperative_spread": Study(CooperativeSpread, 2000, "success_rate", decimals=2),
}

_PENDULUM_TD3 = {
    "gamma": 0.98,
    "reward_scale": 0.1,
    "learning_rate": 3e-3,
    "rollout_decisions": 40,
    "decisions_per_update": 4,
    "n_step": 2,
}
_PENDULUM_SAC = _PENDULUM_TD3 | {"alpha": 0.05, "target_entropy": -1, "decisions_per_update": 5}
_PENDULUM_PPO = {
    "gamma": 0.95,
    "gae_lambda": 0.95,
    "hidden_dim": 64,
    "learning_rate": 5e-3,
    "entropy_coef": 0,
    "rollout_decisions": 3200,
    "minibatch_size": 400,
    "epochs": 10,
}
_SIMPLE_SPREAD_PPO = {
    "gamma": 0.95,
    "hidden_dim": 64,
    "learning_rate": 2e-3,
    "rollout_decisions": 7500,
    "epochs": 4,
}
_SPREAD_PPO = {
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "hidden_dim": 64,
    "learning_rate": 3e-3,
    "final_learning_rate_share": 0.1,
    "rollout_decisions": 4000,
    "minibatch_size": 1000,
    "epochs": 2,
    "entropy_coef": 0.01,
    "max_grad_norm": 0.5,
    "reward_scale": 1.0,
}
_GUIDANCE_WEIGHT = 0.1  # The paper's lambda 2.
_SPREAD_PCMA = _SPREAD_PPO | {"individual_advantage_coef": _GUIDANCE_WEIGHT, "diversity_coef": 0.05}
_SPREAD_STEPS = 400_000

EXPERIMENTS = {
    "pendulum/isac": Experiment("isac", 20_000, 4, _PENDULUM_SAC),
    "pendulum/sb3_sac": Experiment("sb3_sac", 20_000),
    "pendulum/itd3": Experiment("itd3", 20_000, 4, _PENDULUM_TD3),
    "pendulum/sb3_td3": Experiment("sb3_td3", 20_000),
    "pendulum/ippo": Experiment("ippo", 102_400, 32, _PENDULUM_PPO),
    "pendulum/sb3_ppo": Experiment("sb3_ppo", 102_400),
    "simple_spread/mappo": Experiment("mappo", 1_000_000, 100, _SIMPLE_SPREAD_PPO),
    **{
        f"cooperative_spread/pcma_{mode}": Experiment(
            "pcma", _SPREAD_STEPS, 80, _SPREAD_PCMA | {"planner_mode": mode}
        )
        for mode in ("learned", "random", "shared")
    },
    **{
        f"cooperative_spread/{algorithm}": Experiment(
            algorithm, _SPREAD_STEPS, 80, _SPREAD_PPO, _GUIDANCE_WEIGHT
        )
        for algorithm in ("mappo", "ippo")
    },
}


def get_study_name(experiment_name: str) -> str:
    return experiment_name.partition("/")[0]


def iter_policies(
    study: Study, experiment: Experiment, seed: int
) -> Iterator[tuple[int, ActionFunction]]:
    algorithm, step_count, world_count, settings, guidance_weight = experiment
    if algorithm in PEERS:
        return train_peer(algorithm, seed, step_count, EVALUATION_COUNT)
    task = study.task_class(world_count, np.random.default_rng([seed, _TRAINING_STREAM]))
    return train_learner(
        task, algorithm, settings or {}, seed, step_count, EVALUATION_COUNT, guidance_weight
    )


def measure_curve(study: Study, experiment: Experiment, seed: int) -> list[ResultRow]:
    """For one seed, every evaluation of every learner starts from the same states."""
    curve = []
    for steps, compute_actions in iter_policies(study, experiment, seed):
        rng = np.random.default_rng([seed, _EVALUATION_STREAM])
        task = study.task_class(study.evaluation_episodes, rng)
        curve.append({"steps": steps} | evaluate_episodes(task, compute_actions))
        if curve[-1][study.metric] >= study.target_score:
            break
    return curve


def format_result_row(study: Study, rows: Sequence[ResultRow]) -> str:
    """Format the last evaluations of one experiment's `rows`, one for each seed."""
    last_points = [row["curve"][-1] for row in rows]
    scores = [point[study.metric] for point in last_points]
    cells = [
        f"`{rows[0]['profile']}`",
        f"{max(point['steps'] for point in last_points):,}",
        f"{np.mean(scores):.{study.decimals}f}",
        ", ".join(f"{score:.{study.decimals}f}" for score in scores),
    ]
    return format_table_row(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(STUDIES)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS, metavar="SEED")
    arguments = parser.parse_args()
    selected_names = set(arguments.studies or STUDIES)
    if unknown_names := selected_names - {*STUDIES, *EXPERIMENTS}:
        parser.error(f"unknown {sorted(unknown_names)}; the experiments are {list(EXPERIMENTS)}")

    configure_torch_process()
    results = ResultStore("verification.jsonl")

    def measure_row(case: Case) -> ResultRow:
        study = STUDIES[get_study_name(case.profile)]
        curve = measure_curve(study, EXPERIMENTS[case.profile], case.seed)
        return {"commit": results.commit, "curve": curve}

    print(format_table_header(("Experiment", "Steps", "Mean score", "By seed")))
    for name in EXPERIMENTS:
        if selected_names & {name, get_study_name(name)}:
            cases = [Case(name, seed) for seed in arguments.seeds]
            rows = [results.get_or_measure(case, measure_row) for case in cases]
            print(format_result_row(STUDIES[get_study_name(name)], rows), flush=True)


if __name__ == "__main__":
    main()

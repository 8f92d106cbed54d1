"""Measures the wall time until a policy succeeds on 95 % of validation traffic.

    python benchmarks/race.py pcmasac|pcmappo|sb3_ppo|sb3_sac SEED [KEY=VALUE]...

The clock starts with this script. The policy is copied every 0.5 s or every 5 % of the elapsed
time, whichever is longer. The clock is paused while the copies are scored. The output is JSON.
"""

import copy
import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from cases import FLAGSHIP, PCMAPPO

TARGET_SUCCESS_RATE = 0.95
VALIDATION_EPISODE_COUNT = 12
_PROFILES = {"pcmasac": FLAGSHIP, "pcmappo": PCMAPPO}
_TIMEOUT_S = 240.0
_SCORING_INTERVAL_S = 10.0
_SCRIPT_START_S = time.time()  # Before torch, SUMO or any of this project is imported.


class StopTraining(Exception):
    """The target or the timeout is reached."""


class SuccessTimer:
    def __init__(self, score_weights: Callable[[Any], float]) -> None:
        self._score_weights = score_weights
        self._start_s = _SCRIPT_START_S
        self._snapshots: list[tuple[float, Any]] = []
        self._last_snapshot_s = 0.0
        self._next_scoring_s = _SCORING_INTERVAL_S
        self.result: dict[str, float | None] = {"started_s": None, "reached_s": None}

    def record_policy(self, policy: Any) -> bool:
        """Call after each update. Return True to continue, or raise `StopTraining`."""
        elapsed_s = time.time() - self._start_s
        self.result["started_s"] = self.result["started_s"] or round(elapsed_s, 2)
        if elapsed_s >= self._last_snapshot_s + max(0.5, elapsed_s / 20):
            self._snapshots.append((elapsed_s, copy.deepcopy(policy.state_dict())))
            self._last_snapshot_s = elapsed_s
        if elapsed_s < self._next_scoring_s:
            return True
        for snapshot_s, weights in self._snapshots:
            if self._score_weights(weights) >= TARGET_SUCCESS_RATE:
                self.result["reached_s"] = round(snapshot_s, 2)
                raise StopTraining
        if elapsed_s > _TIMEOUT_S:
            raise StopTraining
        self._snapshots = []
        self._next_scoring_s = elapsed_s + _SCORING_INTERVAL_S
        self._start_s = time.time() - elapsed_s  # Excludes the scoring from the clock.
        return True


def time_built_in_learner(name: str, seed: int, overrides: dict[str, Any]) -> SuccessTimer:
    """Start the profile's default run, and stop it at the target."""
    from opencda_marl.config.loader import load_profile
    from opencda_marl.display import Display
    from opencda_marl.jobs.sessions import open_session
    from opencda_marl.runs.directory import RunDirectory
    from opencda_marl.runs.launch import record_run_start
    from opencda_marl.runs.profile_resolution import resolve_profile
    from opencda_marl.training.trainer import Trainer

    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = RunDirectory(Path(temporary_directory))
        profile = load_profile(_PROFILES[name], {"seed": seed} | overrides)
        profile = resolve_profile(profile, run_directory)
        session: Any
        with open_session(profile, profile.training.workers or 1, Display(quiet=True)) as opened:
            session, traffic = opened
            session.initialise_learner(None)
            record_run_start(profile, run_directory, session.describe_simulator(), traffic)
            timer = SuccessTimer(_create_scorer(profile))

            def record_policy(*_: object) -> None:
                timer.record_policy(session.learner.policy)

            with suppress(StopTraining):
                Trainer(session, run_directory).run_training(record_policy)
    return timer


def _create_scorer(profile: Any) -> Callable[[Any], float]:
    from opencda_marl.rollout.collector import Collector
    from opencda_marl.rollout.episode_summary import EpisodeSummariser
    from sim_bridge.traffic.schedule import Stream

    def score_weights(weights: Any) -> float:
        arrays = {key: tensor.numpy() for key, tensor in weights.items()}
        episodes = dict.fromkeys(range(VALIDATION_EPISODE_COUNT), 0.0)
        with closing(Collector(profile.to_dict(), 0)) as collector:
            records = collector.run_episodes(arrays, Stream.VALIDATION, episodes, None)
        return EpisodeSummariser(profile)(records)["overall"]["success_rate"]

    return score_weights


def time_sb3_learner(name: str, seed: int, overrides: dict[str, Any]) -> SuccessTimer:
    import sb3_peer

    with sb3_peer.open_model(name, seed, overrides) as model:
        timer = SuccessTimer(sb3_peer.create_scorer(model, seed, VALIDATION_EPISODE_COUNT))
        with suppress(StopTraining):
            model.learn(10**9, lambda *_: timer.record_policy(model.policy))
    return timer


if __name__ == "__main__":
    from opencda_marl.config.loader import parse_assignments

    learner_name, seed_text, *assignments = sys.argv[1:]
    time_learner = time_built_in_learner if learner_name in _PROFILES else time_sb3_learner
    print(
        json.dumps(
            time_learner(learner_name, int(seed_text), parse_assignments(assignments)).result
        )
    )

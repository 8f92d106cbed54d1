"""Adapts the two tabular environments to a run: numbered episodes, records and summaries."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from opencda_marl.config.schema import Profile
from opencda_marl.evaluation.files import build_evaluation_summary, write_episodes, write_summary
from opencda_marl.evaluation.replay import extract_midpoint_snapshot
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from opencda_marl.tabular.intersection import ApproachEnv
from opencda_marl.tabular.pursuit import MOVES, Pursuit
from opencda_marl.training.selection import ValidationScore, compute_traffic_score
from sim_bridge.arrays import Floats
from sim_bridge.drivers.approaches import ACTIONS, SITUATIONS
from sim_bridge.errors import InputError
from sim_bridge.io.files import write_text
from sim_bridge.traffic.schedule import Stream

Summary = dict[str, Any]

_DEFAULT_PURSUIT_EPISODE_COUNT = 1000


class TabularTask(Protocol):
    """What `TabularSession` and the CSV export need from a task."""

    # For each feature of an observation, the labels of its values; empty for a numeric feature.
    feature_labels: ClassVar[Mapping[str, Sequence[str]]]
    action_names: ClassVar[Sequence[str]]
    env: Any  # A PettingZoo ParallelEnv.

    def describe_simulator(self) -> dict[str, Any]:
        """Return the backend's metadata for the run manifest."""

    def get_learning_teams(self) -> dict[str, list[str]]:
        """Return the agents by team name, without the teams that act at random."""

    def count_episodes(self, stream: Stream, requested_count: int | None) -> int:
        """Return how many episodes of `stream` to run. None requests the task's default."""

    def start_episode(
        self, stream: Stream, number: int, trajectory_duration_s: float
    ) -> dict[str, Any]:
        """Reset `env` to episode `number` of `stream`, and return the first observations."""

    def get_episode_record(self, returns: Mapping[str, float]) -> tuple[Any, float]:
        """Return the record of the episode that has just ended, and its vehicle-seconds."""

    def extract_snapshot(self, record: Any) -> Floats | None:
        """Return the vehicles at the midpoint of the recorded trajectories; None without roads."""

    def summarise_episodes(self, records: Sequence[Any]) -> Summary: ...

    def compute_score(self, summary: Summary) -> ValidationScore:
        """Return the score by which the best checkpoint is selected."""

    def write_evaluation(
        self, output_directory: Path, records: Iterable[Any], header: Summary, trajectories: bool
    ) -> Summary:
        """Write the evaluation files, and return `header` merged with the summary."""


class PursuitTask:
    """The grid task. An episode record is (captured, step count, return of each team...)."""

    feature_labels: ClassVar[Mapping[str, Sequence[str]]] = {"dx": (), "dy": ()}
    action_names: ClassVar[Sequence[str]] = tuple(MOVES)

    def __init__(self, profile: Profile) -> None:
        self.env = Pursuit(profile.pursuit)
        self._seed = profile.seed

    def describe_simulator(self) -> dict[str, Any]:
        return {}

    def get_learning_teams(self) -> dict[str, list[str]]:
        random_teams = self.env.settings.random_teams
        return {name: agents for name, agents in self.env.teams.items() if name not in random_teams}

    def count_episodes(self, stream: Stream, requested_count: int | None) -> int:
        return requested_count or _DEFAULT_PURSUIT_EPISODE_COUNT

    def start_episode(
        self, stream: Stream, number: int, trajectory_duration_s: float
    ) -> dict[str, Any]:
        seed_sequence = np.random.SeedSequence(self._seed, spawn_key=(int(stream), number))
        observations, _ = self.env.reset(seed=int(seed_sequence.generate_state(1, np.uint64)[0]))
        return observations

    def get_episode_record(self, returns: Mapping[str, float]) -> tuple[Any, float]:
        team_returns = [sum(returns[agent] for agent in team) for team in self.env.teams.values()]
        record = (self.env.captured, self.env.step_count, *team_returns)
        return record, 0.0

    def extract_snapshot(self, record: Any) -> None:
        return None

    def summarise_episodes(self, records: Sequence[Any]) -> Summary:
        capture_rate, mean_steps, *team_returns = np.mean(records, axis=0).round(9).tolist()
        overall = {
            "capture_rate": capture_rate,
            "mean_steps": mean_steps,
            "team_returns": dict(zip(self.env.teams, team_returns, strict=True)),
        }
        return {"overall": overall}

    def compute_score(self, summary: Summary) -> ValidationScore:
        """The score is undefined if both teams learn, since their returns are opposed."""
        returns = [summary["overall"]["team_returns"][team] for team in self.get_learning_teams()]
        return ValidationScore(None, returns[0] if len(returns) == 1 else None)

    def write_evaluation(
        self, output_directory: Path, records: Iterable[Any], header: Summary, trajectories: bool
    ) -> Summary:
        if trajectories:
            raise InputError("--trajectories requires task: traffic, but the run has task: pursuit")
        all_records = list(records)
        lines = []
        for number, record in enumerate(all_records):
            fields = {"episode": number, "backend": header["backend"]}
            lines.append(json.dumps(fields | self.summarise_episodes([record])))
        write_text(output_directory / "episodes.jsonl", "\n".join(lines) + "\n")
        summary = header | {"episodes": len(all_records)} | self.summarise_episodes(all_records)
        return write_summary(output_directory, summary)


class IntersectionTask:
    """The traffic task. An episode record is the bridge's `EpisodeRecord`."""

    feature_labels: ClassVar[Mapping[str, Sequence[str]]] = {"situation": SITUATIONS}
    action_names: ClassVar[Sequence[str]] = ACTIONS

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._summariser = EpisodeSummariser(profile)
        self.env = ApproachEnv(profile)

    def describe_simulator(self) -> dict[str, Any]:
        return self.env.backend.get_metadata()

    def get_learning_teams(self) -> dict[str, list[str]]:
        """The teams are the preference groups, which are assigned by each arm's direction."""
        arms = self.env.task.roads.arms
        preference_rule = self.env.traffic.preference_rule
        directions = [arm.direction for arm in arms]
        _, groups = preference_rule.assign_preferences(directions, np.random.default_rng(0))
        return {
            name: [arm.name for arm, group in zip(arms, groups, strict=True) if group == index]
            for index, name in enumerate(preference_rule.group_names)
            if index in groups
        }

    def count_episodes(self, stream: Stream, requested_count: int | None) -> int:
        min_vehicle_count = self._profile.evaluation.vehicles
        return self.env.traffic.resolve_episode_count(stream, requested_count, min_vehicle_count)

    def start_episode(
        self, stream: Stream, number: int, trajectory_duration_s: float
    ) -> dict[str, Any]:
        return self.env.start_episode(stream, number, trajectory_duration_s)

    def get_episode_record(self, returns: Mapping[str, float]) -> tuple[Any, float]:
        return self.env.record, self.env.bridge.vehicle_seconds

    def extract_snapshot(self, record: Any) -> Floats | None:
        return extract_midpoint_snapshot(record)

    def summarise_episodes(self, records: Sequence[Any]) -> Summary:
        return self._summariser(records)

    def compute_score(self, summary: Summary) -> ValidationScore:
        return compute_traffic_score(summary)

    def write_evaluation(
        self, output_directory: Path, records: Iterable[Any], header: Summary, trajectories: bool
    ) -> Summary:
        written_records = write_episodes(output_directory, records, self._profile, trajectories)
        summary = build_evaluation_summary(written_records, self._summariser)
        return write_summary(output_directory, header | summary)


# By the value of the setting `task`.
TABULAR_TASKS: dict[str, type[PursuitTask | IntersectionTask]] = {
    "pursuit": PursuitTask,
    "traffic": IntersectionTask,
}

"""The session of the tabular learners, which simulate and learn in the main process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from opencda_marl.api.registry import load_implementation
from opencda_marl.config.schema import Profile
from opencda_marl.config.tabular import MixedSettings, TabularSettings
from opencda_marl.display import Display
from opencda_marl.evaluation.replay import REPLAY_DURATION_S, get_trajectory_duration_s
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.tabular.learners import MixedTrainer
from opencda_marl.tabular.storage import load_tables, save_tables
from opencda_marl.tabular.tasks import TABULAR_TASKS, TabularTask
from opencda_marl.training.selection import ValidationScore
from opencda_marl.training.session import FinishedEpisode, Progress, TrainingBatch
from sim_bridge.errors import InputError
from sim_bridge.traffic.schedule import Stream

_POLICY_SEED_KEY = 100  # Separates the agents' random draws from those of the task.


class TabularSession:
    """Implements `training.session.Session` for a `MixedTrainer` on a `TabularTask`."""

    episodes_per_plot_point = 20

    def __init__(self, profile: Profile, check_stop: Callable[[], None]) -> None:
        self.profile = profile
        self._check_stop = check_stop
        self.task: TabularTask = TABULAR_TASKS[profile.task](profile)
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            self.learner = _build_learner(profile, self.task)
            cleanup.pop_all()

    def describe_simulator(self) -> dict[str, Any]:
        return self.task.describe_simulator()

    def initialise_learner(self, initial_checkpoint: Checkpoint | None) -> None:
        if initial_checkpoint:
            self.load_policy(initial_checkpoint)

    def collect_batches(
        self, progress: Progress, end: int, is_snapshot_due: Callable[[], bool]
    ) -> Iterator[TrainingBatch]:
        """Yield one episode per batch. Q-learning updates its tables at every step of it."""
        agent_count = sum(len(table.agents) for table in self.learner.tables.values())
        self.learner.episodes_trained = progress.episodes
        for number in range(progress.episodes, end):
            log_fields = {"epsilon": self.learner.epsilon}
            trajectory_duration_s = REPLAY_DURATION_S if is_snapshot_due() else 0.0
            record, vehicle_seconds, step_count = self.run_episode(
                Stream.TRAINING, number, trajectory_duration_s
            )
            yield TrainingBatch(
                decision_count=step_count * agent_count,
                vehicle_seconds=vehicle_seconds,
                episodes=[FinishedEpisode(record, log_fields)],
                snapshot=self.task.extract_snapshot(record) if trajectory_duration_s else None,
            )

    def update_learner(self, batch: TrainingBatch, progress: Progress) -> dict[str, float]:
        """Return table metrics once per plot point. `collect_batches` has done the updates."""
        episode_count = progress.episodes + 1
        is_last_episode = episode_count == self.profile.budget.amount
        if episode_count % self.episodes_per_plot_point != 0 and not is_last_episode:
            return {}
        tables = self.learner.tables
        sizes = {f"Table/{name}_states": float(len(table.rows)) for name, table in tables.items()}
        return sizes | {"Table/epsilon": self.learner.epsilon}

    def validate_policy(self) -> tuple[dict[str, Any], ValidationScore]:
        requested_count = self.profile.training.validation_episodes
        episode_count = self.task.count_episodes(Stream.VALIDATION, requested_count)
        records = list(self._iter_episode_records(Stream.VALIDATION, episode_count))
        summary = self.task.summarise_episodes(records)
        return summary, self.task.compute_score(summary)

    def summarise_episodes(self, records: Sequence[Any]) -> dict[str, Any]:
        return self.task.summarise_episodes(records)

    def save_checkpoint(
        self, checkpoint: Checkpoint, state: dict[str, Any], resumable: bool
    ) -> None:
        save_tables(checkpoint, self.learner.tables, state)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.load_policy(checkpoint)

    def load_policy(self, checkpoint: Checkpoint) -> None:
        load_tables(checkpoint, self.learner.tables)

    def evaluate_policy(
        self, output_directory: Path, header: dict[str, Any], trajectories: bool, display: Display
    ) -> dict[str, Any]:
        requested_count = self.profile.evaluation.episodes
        episode_count = self.task.count_episodes(Stream.EVALUATION, requested_count)
        records = self._iter_episode_records(Stream.EVALUATION, episode_count, trajectories)
        tracked_records = display.track_progress(records, episode_count)
        return self.task.write_evaluation(output_directory, tracked_records, header, trajectories)

    def run_episode(
        self, stream: Stream, number: int, trajectory_duration_s: float
    ) -> tuple[Any, float, int]:
        """Return the record, vehicle-seconds and step count. Only training updates the tables."""
        self._check_stop()
        spawn_key = (_POLICY_SEED_KEY, int(stream), number)
        rng = np.random.default_rng(np.random.SeedSequence(self.profile.seed, spawn_key=spawn_key))
        observations = self.task.start_episode(stream, number, trajectory_duration_s)
        returns, step_count = self.learner.run_episode(
            observations, rng, learn=stream == Stream.TRAINING
        )
        record, vehicle_seconds = self.task.get_episode_record(returns)
        return record, vehicle_seconds, step_count

    def close(self) -> None:
        self.task.env.close()

    def _iter_episode_records(
        self, stream: Stream, episode_count: int, trajectories: bool = False
    ) -> Iterator[Any]:
        for number in range(episode_count):
            trajectory_duration_s = get_trajectory_duration_s(stream, number, trajectories)
            record, _, _ = self.run_episode(stream, number, trajectory_duration_s)
            yield record


def _build_learner(profile: Profile, task: TabularTask) -> MixedTrainer:
    settings = profile.MARL.tabular_settings
    teams = task.get_learning_teams()
    learner_class = load_implementation(profile.MARL.learner_entry.implementation)
    options = settings.model_dump(include=set(TabularSettings.model_fields))
    options |= {"seed": profile.seed, "limit_mb": profile.training.table_limit_mb}
    if isinstance(settings, MixedSettings):
        algorithms = _resolve_team_algorithms(profile, settings, list(teams))
        return learner_class(task.env, teams, algorithms, **options)
    team_members = {agent for team in teams.values() for agent in team}
    learning_agents = [agent for agent in task.env.possible_agents if agent in team_members]
    return learner_class(task.env, learning_agents, **options)


def _resolve_team_algorithms(
    profile: Profile, settings: MixedSettings, learning_teams: list[str]
) -> dict[str, str]:
    """Return the algorithm by team name. `predator_algo` and `prey_algo` override `team_algos`."""
    overrides = {"predators": settings.predator_algo, "prey": settings.prey_algo}
    # In pursuit, `team_algos` has an entry for both teams even if one acts at random.
    all_teams = list(overrides) if profile.task == "pursuit" else learning_teams
    if len(settings.team_algos) != len(all_teams):
        raise InputError(
            f"MARL.{profile.MARL.algorithm}.team_algos is {settings.team_algos}, but needs one "
            f"entry for each of the teams {', '.join(all_teams)}"
        )
    algorithms = dict(zip(all_teams, settings.team_algos, strict=True))
    return {team: overrides.get(team) or algorithms[team] for team in learning_teams}

"""The session of neural learners and baselines: workers simulate, and this process learns."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from opencda_marl.config.schema import Profile
from opencda_marl.display import Display
from opencda_marl.evaluation.files import build_evaluation_summary, write_episodes, write_summary
from opencda_marl.evaluation.front import evaluate_front, write_front
from opencda_marl.evaluation.scoring import EpisodeRunner
from opencda_marl.evaluation.swap import list_swapped_rules, write_swapped_episodes
from opencda_marl.evaluation.table import build_front_table
from opencda_marl.learners.factory import build_learner, build_policy, seed_torch
from opencda_marl.learners.process_setup import configure_torch_process
from opencda_marl.learners.storage.rollout import merge_rollouts
from opencda_marl.parallel.pool import WorkerPool
from opencda_marl.rollout.collector import Collector
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from opencda_marl.rollout.rounds import collect_rounds
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.learner_checkpoints import (
    load_initial_weights,
    load_weights,
    restore_learner_checkpoint,
    save_learner_checkpoint,
)
from opencda_marl.training.selection import ValidationScore, compute_traffic_score
from opencda_marl.training.session import FinishedEpisode, Progress, TrainingBatch
from sim_bridge.errors import DivergenceError
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.traffic.schedule import Stream

_UPDATE_SEED_KEY = 2
# With `training.init_from`, these tensors keep the initial values of the new profile.
_EXPLORATION_TENSORS = ("log_alpha", "log_std", "random_rate")


class NeuralSession:
    def __init__(self, profile: Profile, pool: WorkerPool[Collector]) -> None:
        configure_torch_process()
        self.profile = profile
        self.episodes_per_plot_point = profile.training.worlds or 1
        self._pool = pool
        self._runner = EpisodeRunner(profile, pool)
        self._summariser = EpisodeSummariser(profile)
        self._evaluation_policy = build_policy(profile)

    def describe_simulator(self) -> dict[str, Any]:
        return self._pool.run_call(0, Collector.describe_simulator)

    def initialise_learner(self, initial_checkpoint: Checkpoint | None) -> None:
        self.learner = build_learner(self.profile)
        if initial_checkpoint:
            exploration_tensors = {
                key: tensor.clone()
                for key, tensor in self.learner.state_dict().items()
                if key.endswith(_EXPLORATION_TENSORS)
            }
            load_initial_weights(initial_checkpoint, self.learner)
            self.learner.load_state_dict(exploration_tensors, strict=False)

    def collect_batches(
        self, progress: Progress, end: int, is_snapshot_due: Callable[[], bool]
    ) -> Iterator[TrainingBatch]:
        policy, next_episodes = self.learner.policy, progress.next_episodes
        world_count = len(next_episodes)
        rounds = collect_rounds(
            self._pool,
            self.profile,
            policy,
            next_episodes,
            progress.decisions,
            end,
            is_snapshot_due,
        )
        for results, snapshot in rounds:
            rollouts = [result.rollout for result in results if result.rollout]
            records = [record for result in results for record in result.episodes]
            for record in records:
                next_episodes[record.number % world_count] = record.number + world_count
            yield TrainingBatch(
                decision_count=sum(rollout.decision_count for rollout in rollouts),
                vehicle_seconds=sum(result.vehicle_seconds for result in results),
                episodes=[
                    FinishedEpisode(record, {"schedule": record.number}) for record in records
                ],
                rollout=merge_rollouts(rollouts) if rollouts else None,
                snapshot=snapshot,
            )

    def update_learner(self, batch: TrainingBatch, progress: Progress) -> dict[str, float]:
        if batch.rollout is None:
            return {}
        seed_torch(self.profile.seed, _UPDATE_SEED_KEY, progress.decisions)
        metrics = self.learner.learn(batch.rollout, progress.decisions / self.profile.budget.amount)
        self._check_finite(metrics, progress.decisions + batch.decision_count)
        return metrics

    def validate_policy(self) -> tuple[dict[str, Any], ValidationScore]:
        episode_count = self._runner.count_episodes(Stream.VALIDATION)
        records = self._runner.run_episodes(self.learner.policy, Stream.VALIDATION, episode_count)
        summary = self.summarise_episodes(list(records))
        return summary, compute_traffic_score(summary)

    def summarise_episodes(self, records: Sequence[EpisodeRecord]) -> dict[str, Any]:
        return self._summariser(records)

    def save_checkpoint(
        self, checkpoint: Checkpoint, state: dict[str, Any], resumable: bool
    ) -> None:
        save_learner_checkpoint(checkpoint, self.learner, state, resumable)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        restore_learner_checkpoint(checkpoint, self.learner)

    def load_policy(self, checkpoint: Checkpoint) -> None:
        load_weights(checkpoint, self._evaluation_policy, "policy.")

    def evaluate_policy(
        self, output_directory: Path, header: dict[str, Any], trajectories: bool, display: Display
    ) -> dict[str, Any]:
        episode_count = self._runner.count_episodes(Stream.EVALUATION)
        run_episodes = partial(
            self._runner.run_episodes, self._evaluation_policy, Stream.EVALUATION, episode_count
        )
        tracked = display.track_progress(run_episodes(trajectories), episode_count)
        records = write_episodes(output_directory, tracked, self.profile, trajectories)
        summary = header | build_evaluation_summary(records, self._summariser)
        if rules := list_swapped_rules(self.profile):
            swapped = (record for rule in rules for record in run_episodes(preferences=rule))
            tracked = display.track_progress(
                swapped, episode_count * len(rules), "Swapping preferences"
            )
            summary |= write_swapped_episodes(output_directory, records, tracked, self.profile)
        if self.profile.evaluation.front:
            front = evaluate_front(
                self.profile, lambda rule: run_episodes(preferences=rule), display
            )
            display.print_tables(build_front_table(write_front(output_directory, header | front)))
        return write_summary(output_directory, summary)

    def _check_finite(self, metrics: dict[str, float], decision_count: int) -> None:
        tensors = self.learner.state_dict()
        names = [tag for tag, value in metrics.items() if not math.isfinite(value)]
        names += [key for key, tensor in tensors.items() if not tensor.isfinite().all()]
        if names:
            raise DivergenceError(
                f"training diverged: {names[0]} became NaN or infinite after "
                f"{decision_count:,} decisions"
            )

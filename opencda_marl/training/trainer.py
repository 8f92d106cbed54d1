"""The training loop of every learner: collect, update, validate and checkpoint.

The budget is divided into validation intervals. Each starts from checkpointed state alone, so a
run that is killed and resumed gives the same results as an uninterrupted one.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, fields
from typing import Any

from opencda_marl.evaluation.replay import build_road_geometry
from opencda_marl.parallel.stop_signals import StoppedBySignal
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.runs.stored_fields import BestCheckpointFields, LastCheckpointFields
from opencda_marl.training.metrics_logger import MetricsLogger, check_archive_lengths
from opencda_marl.training.selection import ValidationScore, read_best_score
from opencda_marl.training.session import Progress, Session, TrainingBatch
from sim_bridge.errors import TableFullError

# Called with the budget used so far, and after a validation also with its summary.
ProgressCallback = Callable[[int, dict[str, Any] | None], None]


class Trainer:
    """Resumes from the last checkpoint in `run_directory`, if there is one."""

    def __init__(self, session: Session, run_directory: RunDirectory) -> None:
        self._session = session
        self._profile = session.profile
        self._run_directory = run_directory
        self._last_checkpoint = Checkpoint(run_directory.last_checkpoint_directory)
        self._best_checkpoint = Checkpoint(run_directory.best_checkpoint_directory)
        self._best_score: ValidationScore | None = None
        self._unplotted_records: list[Any] = []
        self.progress = Progress(list(range(self._profile.training.worlds or 1)))
        self._restore_checkpoints()

    def run_training(self, report_progress: ProgressCallback, log_images: bool = False) -> None:
        """Train until the budget is used. On StoppedBySignal, save a checkpoint and re-raise."""
        if self._is_finished:
            self._write_manifest_totals()
            return
        session, progress = self._session, self.progress
        with self._open_logger(log_images), self._save_checkpoint_on_stop():
            self._save_last_checkpoint()
            while not self._is_finished:
                for batch in self._collect_until_validation():
                    metrics = session.update_learner(batch, progress)
                    self._record_batch(batch, metrics)
                    report_progress(self.used_budget, None)
                summary, score = session.validate_policy()
                self._record_validation(summary)
                self._save_best_checkpoint(score)
                self._save_last_checkpoint()
                report_progress(self.used_budget, summary)

    def save_initial_checkpoint(self) -> None:
        """Store the initial weights as the best checkpoint, with their validation score."""
        if not self._best_checkpoint.exists():
            _, score = self._session.validate_policy()
            self._save_best_checkpoint(score)

    @property
    def used_budget(self) -> int:
        """In decisions for a neural learner, and in episodes for a tabular one."""
        return getattr(self.progress, self._profile.budget.unit)

    @property
    def _is_finished(self) -> bool:
        return self.progress.validated_at >= self._profile.budget.amount

    def _collect_until_validation(self) -> Iterator[TrainingBatch]:
        budget = self._profile.budget.amount
        interval = math.ceil(budget / self._profile.training.validations)
        end = min((self.progress.validated_at // interval + 1) * interval, budget)
        if self.used_budget < end:
            yield from self._session.collect_batches(self.progress, end, self._logger.is_image_due)
        self._plot_episodes()

    def _record_batch(self, batch: TrainingBatch, metrics: dict[str, float]) -> None:
        """Add `batch` to `progress`, and log the learner's metrics and the finished episodes."""
        progress, logger = self.progress, self._logger
        progress.decisions += batch.decision_count
        progress.vehicle_seconds += batch.vehicle_seconds
        logger.log_scalars(metrics, progress.decisions)
        if batch.snapshot is not None:
            logger.log_traffic_image(batch.snapshot, progress.decisions)
        for record, log_fields in batch.episodes:
            position = {"episode": progress.episodes, **log_fields, "decisions": progress.decisions}
            logger.append_to_archive(
                "Episode", position | self._session.summarise_episodes([record])
            )
            progress.episodes += 1
            self._unplotted_records.append(record)
        if len(self._unplotted_records) >= self._session.episodes_per_plot_point:
            self._plot_episodes()

    def _plot_episodes(self) -> None:
        if self._unplotted_records:
            summary = self._session.summarise_episodes(self._unplotted_records)
            self._logger.log_summary("Episode", summary, self.progress.decisions)
            self._unplotted_records = []

    def _record_validation(self, summary: dict[str, Any]) -> None:
        decision_count = self.progress.decisions
        self._logger.append_to_archive("Validation", {"decisions": decision_count} | summary)
        self._logger.log_summary("Validation", summary, decision_count)
        self.progress.validated_at = self.used_budget

    def _save_best_checkpoint(self, score: ValidationScore) -> None:
        """Replace the best checkpoint, unless its score is better than `score`."""
        if self._best_score is None or score.is_at_least(self._best_score):
            state = {"decisions": self.progress.decisions} | score._asdict()
            self._session.save_checkpoint(self._best_checkpoint, state, resumable=False)
            self._best_score = score

    def _save_last_checkpoint(self, stopped: bool = False) -> None:
        progress = self.progress
        progress.training_seconds = time.monotonic() - self._start_time
        progress.archive_lengths = self._logger.sync_files()
        state = {"decisions": progress.decisions, "stopped": stopped, "progress": asdict(progress)}
        self._session.save_checkpoint(self._last_checkpoint, state, resumable=not self._is_finished)
        self._write_manifest_totals()

    @contextmanager
    def _save_checkpoint_on_stop(self) -> Iterator[None]:
        try:
            yield
        except (StoppedBySignal, TableFullError):
            self._save_last_checkpoint(stopped=True)
            raise

    def _restore_checkpoints(self) -> None:
        if self._last_checkpoint.exists():
            stored = self._last_checkpoint.read_state(LastCheckpointFields)["progress"]
            self.progress = Progress(**{item.name: stored[item.name] for item in fields(Progress)})
            if self._is_finished:
                return
            check_archive_lengths(self._run_directory, self.progress.archive_lengths)
            self._session.restore_checkpoint(self._last_checkpoint)
        if self._best_checkpoint.exists():
            self._best_checkpoint.verify_checksum()
            state = self._best_checkpoint.read_state(BestCheckpointFields)
            self._best_score = read_best_score(state, self._run_directory.validation_file)

    def _open_logger(self, log_images: bool) -> closing[MetricsLogger]:
        progress = self.progress
        self._start_time = time.monotonic() - progress.training_seconds
        road_geometry = None
        if log_images and self._profile.task == "traffic":
            road_geometry = build_road_geometry(self._profile)
        self._logger = MetricsLogger(
            self._run_directory, progress.decisions, progress.archive_lengths, road_geometry
        )
        return closing(self._logger)

    def _write_manifest_totals(self) -> None:
        names = ("decisions", "episodes", "vehicle_seconds", "training_seconds")
        totals = {name: round(getattr(self.progress, name), 1) for name in names}
        manifest = self._run_directory.read_manifest()
        if manifest != manifest | totals:
            self._run_directory.write_manifest(manifest | totals)

"""The interface between the training loop and one family of learners, neural or tabular."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from opencda_marl.config.schema import Profile
from opencda_marl.display import Display
from opencda_marl.learners.storage.rollout import Rollout
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.training.selection import ValidationScore
from sim_bridge.arrays import Floats


@dataclass
class Progress:
    """The counters that a run needs, besides its tensors, to resume. They are stored by name."""

    next_episodes: list[int]  # For each world, the number of its first unfinished episode.
    decisions: int = 0
    validated_at: int = 0  # The budget used at the latest validation, in the budget's unit.
    episodes: int = 0
    vehicle_seconds: float = 0.0
    training_seconds: float = 0.0
    archive_lengths: dict[str, int] = field(default_factory=dict)  # Of the metrics files, in bytes.


class FinishedEpisode(NamedTuple):
    record: Any  # As `Session.summarise_episodes` accepts it.
    log_fields: dict[str, Any]  # Added to the episode's line in `metrics/episodes.jsonl`.


class TrainingBatch(NamedTuple):
    """The experience collected for one update."""

    decision_count: int
    vehicle_seconds: float
    episodes: list[FinishedEpisode]
    rollout: Rollout | None = None  # None for a tabular learner, or without any transition.
    snapshot: Floats | None = None  # The vehicles to draw for TensorBoard, if an image was due.


class Session(Protocol):
    """A profile's running simulators, together with its learner."""

    profile: Profile
    episodes_per_plot_point: int

    def describe_simulator(self) -> dict[str, Any]:
        """Wait until the backend has started, and return its description."""

    def initialise_learner(self, initial_checkpoint: Checkpoint | None) -> None:
        """Prepare for training, from another run's weights if `initial_checkpoint` is given."""

    def collect_batches(
        self, progress: Progress, end: int, is_snapshot_due: Callable[[], bool]
    ) -> Iterator[TrainingBatch]:
        """Yield batches until at least `end` of the budget is used.

        The caller updates the learner and the counters in `progress` between two batches.
        """

    def update_learner(self, batch: TrainingBatch, progress: Progress) -> dict[str, float]:
        """Learn from `batch`, which `progress` does not count yet. Return metrics by tag."""

    def validate_policy(self) -> tuple[dict[str, Any], ValidationScore]:
        """Run the validation episodes, and return their summary and its score."""

    def summarise_episodes(self, records: Sequence[Any]) -> dict[str, Any]: ...

    def save_checkpoint(
        self, checkpoint: Checkpoint, state: dict[str, Any], resumable: bool
    ) -> None:
        """Write the learner and `state`. Only a `resumable` checkpoint needs the training state."""

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Load a resumable checkpoint into the learner."""

    def load_policy(self, checkpoint: Checkpoint) -> None:
        """Load the policy that `evaluate_policy` runs."""

    def evaluate_policy(
        self, output_directory: Path, header: dict[str, Any], trajectories: bool, display: Display
    ) -> dict[str, Any]:
        """Run the evaluation episodes, write their files, and return `header` with the summary."""

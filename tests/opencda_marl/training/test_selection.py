"""The selection of the best checkpoint."""

import json

import pytest

from opencda_marl.config.catalogue import PRETRAINED_DIRECTORY
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.training.selection import compute_traffic_score, read_best_score
from opencda_marl.training.session import TrainingBatch
from opencda_marl.training.trainer import Trainer
from tests.stored_runs import load_json
from tests.support import load_flagship


def build_summary(timeout_rate, collision_rate, mean_return):
    metrics = {
        "vehicles": 100,
        "timeout_rate": timeout_rate,
        "collision_rate": collision_rate,
        "scalarised_return": mean_return,
    }
    return {"overall": {}, "controllers": {"learning": metrics}}


class ScriptedSession:
    """Collects one decision per validation interval. Validation i returns `summaries[i]`."""

    episodes_per_plot_point = 1

    def __init__(self, summaries):
        validation_count = len(summaries)
        self.profile = load_flagship(
            {"training.decisions": validation_count, "training.validations": validation_count}
        )
        self._summaries = iter(summaries)

    def collect_batches(self, progress, end, is_snapshot_due):
        yield TrainingBatch(decision_count=1, vehicle_seconds=0.0, episodes=[])

    def update_learner(self, batch, progress):
        return {}

    def validate_policy(self):
        summary = next(self._summaries)
        return summary, compute_traffic_score(summary)

    def save_checkpoint(self, checkpoint, state, resumable):
        checkpoint.save({}, state)


@pytest.mark.parametrize(
    ("validations", "expected_index"),
    [
        # Each validation is (timeout rate, collision rate, mean return).
        ([(1.0, 0.0, -576.0), (0.0, 1.0, -223.0)], 0),
        ([(0.0, 1.0, -223.0), (1.0, 0.0, -576.0)], 1),
        ([(0.0, 0.0, 30.0), (0.0, 0.0, 36.0), (0.0, 0.0, 33.0)], 1),
        ([(0.09, 0.0, -50.0), (0.0, 0.01, 30.0)], 0),
        # 0.1 + 10 * 0.02 and 0.3 differ in floating point, but must count as a tie.
        ([(0.1, 0.02, 5.0), (0.3, 0.0, 4.0)], 0),
    ],
)
def test_best_checkpoint_has_lowest_failure_cost_then_highest_return(
    validations, expected_index, tmp_path
):
    run_directory = RunDirectory(tmp_path)
    run_directory.write_manifest(load_json(PRETRAINED_DIRECTORY / "run.json"))
    session = ScriptedSession([build_summary(*validation) for validation in validations])
    Trainer(session, run_directory).run_training(lambda *_: None)
    state = load_json(run_directory.best_checkpoint_directory / "state.json")
    assert state["decisions"] == expected_index + 1
    assert state["validation_return"] == validations[expected_index][2]


def test_missing_failure_cost_is_computed_from_validation_file(tmp_path):
    lines = [
        {"decisions": 10} | build_summary(0.25, 0.05, -3.0),
        {"decisions": 20} | build_summary(0.0, 0.0, -4.0),
    ]
    file = tmp_path / "validation.jsonl"
    incomplete_line = '{"decisions": 3'
    file.write_text("".join(json.dumps(line) + "\n" for line in lines) + incomplete_line)
    assert read_best_score({"decisions": 10, "validation_return": -3.0}, file) == (0.75, -3.0)

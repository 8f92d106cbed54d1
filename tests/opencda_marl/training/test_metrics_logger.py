"""The TensorBoard event file of a run."""

import io
from contextlib import closing

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from opencda_marl.runs.directory import RunDirectory
from opencda_marl.training.metrics_logger import MetricsLogger
from tests.stored_runs import load_json
from tests.test_imports import list_loaded_packages


def test_resume_discards_scalars_logged_after_checkpoint(tmp_path):
    run_directory = RunDirectory(tmp_path)
    for decision_count, steps in ((0, (10, 20, 30)), (10, (15,))):
        with closing(MetricsLogger(run_directory, decision_count, {}, None)) as logger:
            for step in steps:
                logger.log_scalars({"loss": step / 2, "ignored": None}, step)
        # TensorBoard reads files in name order. Within one second, that may not be write order.
        (file,) = run_directory.tensorboard_directory.glob("events.*")
        file.rename(file.with_name(f"{decision_count:02}.tfevents"))
    events = EventAccumulator(str(run_directory.tensorboard_directory)).Reload()
    assert events.Tags()["scalars"] == ["loss"]
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [(10, 5), (15, 7.5)]


def test_traffic_image_is_logged_as_png(version_1_directory, tmp_path):
    run_directory = RunDirectory(tmp_path / "run")
    road_geometry = load_json(version_1_directory / "sac/evaluation/replay.json")["roads"]
    with closing(MetricsLogger(run_directory, 0, {}, road_geometry)) as logger:
        logger.log_traffic_image(np.empty((0, 7)), 5)
    (event,) = (
        EventAccumulator(str(run_directory.tensorboard_directory)).Reload().Images("Traffic/now")
    )
    with Image.open(io.BytesIO(event.encoded_image_string)) as image:
        assert (image.format, image.size) == ("PNG", (event.width, event.height))
        assert len(image.getcolors(1 << 16)) > 1


def test_tabular_training_does_not_import_torch():
    assert "torch" not in list_loaded_packages("opencda_marl/tabular/*.py")

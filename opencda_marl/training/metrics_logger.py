"""Writes a run's metrics to JSON Lines files (the archives) and to a TensorBoard event file."""

import io
import json
import os
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from opencda_marl.config.layers import iter_dotted_items
from opencda_marl.evaluation.measures import select_measures
from opencda_marl.evaluation.top_view import TopViewRenderer
from opencda_marl.runs.directory import RunDirectory
from sim_bridge.arrays import Floats
from sim_bridge.errors import InputError

_IMAGE_SIZE_PX = 420
_IMAGE_INTERVAL_S = 3.0


class JsonLinesWriter:
    """Appends to `file`, after truncating it to the `initial_size` bytes that a checkpoint saw."""

    def __init__(self, file: Path, initial_size: int) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file = file.open("ab")
        self._file.truncate(initial_size)

    def append_line(self, content: dict[str, Any]) -> None:
        self._file.write(json.dumps(content, allow_nan=False).encode() + b"\n")
        self._file.flush()

    def sync_file(self) -> int:
        """Write the file through to the disk, and return its size in bytes."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()


class MetricsLogger:
    """The TensorBoard step is the run's decision count. A `category` is "Episode" or "Validation".

    `decision_count` and `archive_lengths` come from the checkpoint that training starts from, and
    anything logged after that checkpoint is discarded. Images are logged only with `road_geometry`.
    """

    def __init__(
        self,
        run_directory: RunDirectory,
        decision_count: int,
        archive_lengths: dict[str, int],
        road_geometry: dict[str, Any] | None,
    ) -> None:
        self._renderer = TopViewRenderer(road_geometry, _IMAGE_SIZE_PX) if road_geometry else None
        self._next_image_time = 0.0
        self._archives = {
            category: JsonLinesWriter(file, archive_lengths.get(category, 0))
            for category, file in _get_archive_files(run_directory).items()
        }
        self._previous_excepthook = threading.excepthook
        threading.excepthook = _report_thread_error
        # torch's SummaryWriter would make a tabular run import torch, which takes seconds.
        self._event_writer = EventFileWriter(
            str(run_directory.tensorboard_directory), max_queue_size=999
        )
        # These two events make TensorBoard discard the steps that follow the checkpoint.
        self._add_event(decision_count + 1, file_version="brain.Event:2")
        self._add_event(decision_count + 1, session_log=SessionLog(status=SessionLog.START))

    def append_to_archive(self, category: str, content: dict[str, Any]) -> None:
        self._archives[category].append_line(content)

    def log_scalars(self, values_by_tag: dict[str, Any], decision_count: int) -> None:
        """Log the numeric values to TensorBoard, and skip all others."""
        for tag, value in values_by_tag.items():
            if isinstance(value, int | float):
                self._add_value(tag, decision_count, simple_value=float(value))

    def log_summary(self, category: str, summary: dict[str, Any], decision_count: int) -> None:
        """Log the metrics overall, by group and, if there are several, by controller."""
        blocks_by_name = dict(summary.get("groups", {}))
        if len(summary.get("controllers", ())) > 1:
            blocks_by_name |= summary["controllers"]
        blocks_by_prefix = {category: summary["overall"]}
        blocks_by_prefix |= {f"{category}_{name}": block for name, block in blocks_by_name.items()}
        for prefix, block in blocks_by_prefix.items():
            plotted_values = {key: block[key] for key in select_measures(block, [block])}
            values_by_tag = {
                f"{prefix}/{key.replace('.', '/')}": value
                for key, value in iter_dotted_items(plotted_values)
            }
            self.log_scalars(values_by_tag, decision_count)

    def is_image_due(self) -> bool:
        return self._renderer is not None and time.monotonic() >= self._next_image_time

    def log_traffic_image(self, snapshot: Floats, decision_count: int) -> None:
        """Log a top view of `snapshot`, whose rows are as in `Collector.capture_snapshot`."""
        if self._renderer is None:
            return
        image = self._renderer.render_frame(snapshot.tolist())
        png_buffer = io.BytesIO()
        image.save(png_buffer, "png")
        encoded_image = Summary.Image(
            height=image.height,
            width=image.width,
            colorspace=len(image.getbands()),
            encoded_image_string=png_buffer.getvalue(),
        )
        self._add_value("Traffic/now", decision_count, image=encoded_image)
        self._event_writer.flush()
        self._next_image_time = time.monotonic() + _IMAGE_INTERVAL_S

    def sync_files(self) -> dict[str, int]:
        """Flush all files, and return each archive's size in bytes, by category."""
        self._event_writer.flush()
        return {category: archive.sync_file() for category, archive in self._archives.items()}

    def close(self) -> None:
        with ExitStack() as stack:  # On a full disk, any of these calls can raise.
            stack.callback(setattr, threading, "excepthook", self._previous_excepthook)
            stack.callback(self._event_writer.close)
            for archive in self._archives.values():
                stack.callback(archive.close)

    def _add_event(self, step: int, **fields: object) -> None:
        self._event_writer.add_event(Event(wall_time=time.time(), step=step, **fields))

    def _add_value(self, tag: str, step: int, **fields: object) -> None:
        self._add_event(step, summary=Summary(value=[Summary.Value(tag=tag, **fields)]))


def check_archive_lengths(run_directory: RunDirectory, archive_lengths: dict[str, int]) -> None:
    """Raise InputError if an archive is shorter than the checkpoint's `archive_lengths`."""
    for category, file in _get_archive_files(run_directory).items():
        size = file.stat().st_size if file.exists() else 0
        if size < archive_lengths[category]:
            raise InputError(
                f"cannot resume: {file} has {size:,} bytes, and the checkpoint recorded "
                f"{archive_lengths[category]:,}{run_directory.format_init_from_hint()}"
            )


def _get_archive_files(run_directory: RunDirectory) -> dict[str, Path]:
    return {"Episode": run_directory.episodes_file, "Validation": run_directory.validation_file}


def _report_thread_error(args: threading.ExceptHookArgs) -> None:
    """Print the traceback, unless it is an OSError in TensorBoard's writer thread.

    `EventFileWriter` raises that error again in the main thread, where it is reported.
    """
    if not (isinstance(args.exc_value, OSError) and hasattr(args.thread, "exception")):
        threading.__excepthook__(args)

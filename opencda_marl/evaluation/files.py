"""Writes the files of an evaluation directory: episodes, vehicles, trajectories and summary."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from opencda_marl.config.schema import Profile
from opencda_marl.evaluation.measures import estimate_over_episodes
from opencda_marl.evaluation.replay import write_replay
from opencda_marl.rollout.episode_summary import EpisodeSummariser, compute_completion_ranks
from sim_bridge.io.files import replace_atomically, write_text
from sim_bridge.simulation.records import TRAJECTORY_COLUMNS, EpisodeRecord
from sim_bridge.vehicles import Status

# One conversion for each of `TRAJECTORY_COLUMNS`.
_TRAJECTORY_FORMAT = "%.3f,%d,%.4f,%.4f,%.4f,%.4f,%g,%g"


def write_episodes(
    directory: Path, records: Iterable[EpisodeRecord], profile: Profile, save_trajectories: bool
) -> list[EpisodeRecord]:
    """Stream `records` to `episodes.jsonl`, `vehicles.csv` and optionally `trajectories.csv`.

    Episode 0 is also written to `replay.json` if it has a trajectory. Return the records without
    their trajectories, so that a long evaluation does not accumulate them in memory.
    """
    summariser = EpisodeSummariser(profile)
    written_records: list[EpisodeRecord] = []
    with ExitStack() as stack:

        def open_output(file_name: str) -> TextIO:
            temporary_file = stack.enter_context(replace_atomically(directory / file_name))
            return stack.enter_context(temporary_file.open("w", encoding="utf-8", newline=""))

        episodes_file = open_output("episodes.jsonl")
        vehicle_writer = csv.writer(open_output("vehicles.csv"))
        trajectory_file = open_output("trajectories.csv") if save_trajectories else None
        if trajectory_file:
            trajectory_file.write(",".join(["episode", *TRAJECTORY_COLUMNS]) + "\n")
        for record in records:
            header = {"episode": record.number, "backend": profile.backend_name}
            episodes_file.write(json.dumps(header | summariser([record]), allow_nan=False) + "\n")
            columns = _build_vehicle_columns(record, summariser)
            if not written_records:
                vehicle_writer.writerow(columns.keys())
            vehicle_writer.writerows(_iter_csv_rows(columns))
            if record.trajectory is not None:
                if trajectory_file:
                    row_format = f"{record.number},{_TRAJECTORY_FORMAT}"
                    np.savetxt(trajectory_file, record.trajectory, row_format)
                if record.number == 0:
                    write_replay(directory, record, profile)
            written_records.append(replace(record, trajectory=None))
    return written_records


def build_evaluation_summary(
    records: Sequence[EpisodeRecord], summariser: EpisodeSummariser
) -> dict[str, Any]:
    """Return the summary of `records`, with a 95 % interval for the overall collision rate."""
    summary: dict[str, Any] = {"episodes": len(records)} | summariser(records)
    episode_blocks = [
        {
            "vehicles": len(record.outcome),
            "collision_rate": float(np.mean(record.outcome == Status.COLLISION)),
        }
        for record in records
        if len(record.outcome)
    ]
    if estimate := estimate_over_episodes("collision_rate", episode_blocks):
        summary["overall"]["collision_rate_low"] = estimate.low
        summary["overall"]["collision_rate_high"] = estimate.high
    return summary


def write_summary(directory: Path, summary: dict[str, Any]) -> dict[str, Any]:
    """Write `summary.json` and return `summary`.

    Call this after writing every other file, because it marks the evaluation as finished.
    """
    write_text(directory / "summary.json", json.dumps(summary, indent=2, allow_nan=False) + "\n")
    return summary


def _build_vehicle_columns(record: EpisodeRecord, summariser: EpisodeSummariser) -> dict[str, Any]:
    """Return the columns of `vehicles.csv` by name, each with one value per vehicle."""
    vehicle_count = len(record.outcome)
    completion_ranks, rank_gains = compute_completion_ranks(record)
    columns = {
        "episode": [record.number] * vehicle_count,
        "vehicle": range(vehicle_count),
        "group": [summariser.group_names[index] for index in record.group],
        "entry": record.entry,
        "exit": record.exit,
        "scheduled_s": record.scheduled_s,
        "finished_s": record.finished_s,
        "outcome": [Status(outcome).name.lower() for outcome in record.outcome],
        "delay_s": record.delay_s,
        "controller": [summariser.controller_names[index] for index in record.controller],
        "off_road": record.off_road.astype(int),
        "near_miss": record.near_miss.astype(int),
        "entered_s": record.entered_s,
        "free_flow_s": record.free_flow_s,
        "entry_lane": record.entry_lane,
        "exit_lane": record.exit_lane,
        "completion_rank": completion_ranks,
        "places_gained": rank_gains,
    }
    objective_arrays = {  # Each has the shape (vehicles, objectives).
        "weight": record.preferences,
        "return": record.objective_returns,
        "effective_weight": record.effective_preferences,
    }
    for prefix, values in objective_arrays.items():
        if values is not None:
            column_names = [f"{prefix}_{objective}" for objective in summariser.objective_names]
            columns |= dict(zip(column_names, values.T, strict=True))
    if record.filter_counts is not None:
        columns["commanded_decisions"], columns["interventions"] = record.filter_counts.T
    return columns


def _iter_csv_rows(columns: dict[str, Any]) -> Iterator[list[Any]]:
    for row in zip(*columns.values(), strict=True):
        yield [_format_csv_value(value) for value in row]


def _format_csv_value(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.10g}"
    return value

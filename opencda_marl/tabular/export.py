"""Exports a run's Q-tables as CSV files, without executing the run's plug-ins."""

import csv
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from opencda_marl.config.layers import iter_dotted_items
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.directory import RunDirectory, find_highest_number, get_numbered_path
from opencda_marl.runs.staging import reserve_directory, reserve_numbered_directory
from opencda_marl.runs.trained_settings import UNKNOWN_EDIT_MESSAGE, read_trained_settings
from opencda_marl.tabular.storage import read_tables
from opencda_marl.tabular.table import QTable
from opencda_marl.tabular.tasks import TABULAR_TASKS, TabularTask
from sim_bridge.errors import InputError
from sim_bridge.io.files import replace_atomically


def export_run_tables(
    run: RunDirectory, checkpoint_name: str, output_directory: Path | None
) -> list[Path]:
    """Write one CSV file for each table of the checkpoint, and return the paths.

    Without `output_directory`, write to a new numbered directory under the run's `tables/`. If the
    latest such directory already contains identical files, reuse it.
    """
    task_class, action_rule = _read_export_settings(run)
    tables = read_tables(Checkpoint(run.checkpoints_directory / checkpoint_name))
    file_names = [_format_file_name(name) for name in tables]
    base_directory = run.tables_directory / checkpoint_name
    latest_number = max(find_highest_number(base_directory), 1)
    latest_directory = get_numbered_path(base_directory, latest_number)
    with (
        reserve_numbered_directory(base_directory, file_names)
        if output_directory is None
        else reserve_directory(output_directory, file_names)
    ) as reservation:
        for file_name, table in zip(file_names, tables.values(), strict=True):
            _write_table(reservation.staging_directory / file_name, table, task_class, action_rule)
        if output_directory is None:
            reservation.merge_into(latest_directory)
    return [reservation.directory / file_name for file_name in file_names]


def _read_export_settings(run: RunDirectory) -> tuple[type[TabularTask], str]:
    """Return the task class and the `action_rule` that `run` was trained with."""
    trained_settings = read_trained_settings(run)
    if trained_settings is None:
        raise InputError(f"cannot export {run.path}: {UNKNOWN_EDIT_MESSAGE}; undo the edit")
    settings = dict(iter_dotted_items(trained_settings))
    action_rule = settings.get(f"MARL.{settings.get('MARL.algorithm')}.action_rule")
    task_class = TABULAR_TASKS.get(settings.get("task", ""))
    if not (action_rule and task_class and run.checkpoints_directory.exists()):
        raise InputError(f"{run.path} is a run of {settings.get('name')}, which trains no Q-table")
    return task_class, action_rule


def _format_file_name(table_name: str) -> str:
    """Percent-encode the characters that would make `table_name` a path."""
    return re.sub(r"[/\\:%\x00]", lambda match: quote(match[0], safe=""), table_name) + ".csv"


def _write_table(
    path: Path, table: QTable, task_class: type[TabularTask], action_rule: str
) -> None:
    features = task_class.feature_labels
    columns = [f"{agent}.{feature}" for agent in table.agents for feature in features]
    columns += [f"{agent}.action" for agent in table.agents]
    # Agent names come from a network file. The apostrophe stops a spreadsheet from evaluating a
    # name as a formula.
    escaped_columns = [re.sub(r"^(?=\s*[=+\-@])", "'", column) for column in columns]
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow([*escaped_columns, "q", "greedy"])
        writer.writerows(_iter_csv_rows(table, task_class, action_rule))


def _iter_csv_rows(
    table: QTable, task_class: type[TabularTask], action_rule: str
) -> Iterator[list[object]]:
    """Yield a row for each state and joint action that is greedy or has a non-zero Q-value."""
    joint_action_names = list(product(task_class.action_names, repeat=len(table.agents)))
    feature_labels = task_class.feature_labels.values()
    states: list[Any] = list(table.rows)
    for state in sorted(states):
        q_values = table.rows[state]
        greedy_action = table.encode_joint_action(table.select_greedy_actions(state, action_rule))
        state_fields = [
            labels[value] if labels else value
            for observation in state
            for labels, value in zip(
                feature_labels, np.atleast_1d(observation).tolist(), strict=True
            )
        ]
        for action in sorted({greedy_action, *np.flatnonzero(q_values).tolist()}):
            is_greedy = int(action == greedy_action)
            yield [*state_fields, *joint_action_names[action], f"{q_values[action]:.9g}", is_greedy]

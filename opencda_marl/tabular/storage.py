"""Saves Q-tables to a checkpoint, and loads them.

`state.json` lists each table's agents and action counts under `tables`. Table i has two arrays:
`tables/i.states`, the UTF-8 bytes of a JSON list of its states, and `tables/i.values`, with one
row of Q-values for each of those states.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.tabular.table import QTable, encode_observation
from sim_bridge.errors import InputError

Tables = dict[str, QTable]


def save_tables(checkpoint: Checkpoint, tables: Tables, state: dict[str, Any]) -> None:
    """Write `tables`, together with the trainer's `state`."""
    arrays: dict[str, Any] = {}
    action_counts_by_table = {}
    for index, (name, table) in enumerate(tables.items()):
        states_json = json.dumps(list(table.rows), separators=(",", ":"))
        values = np.array(list(table.rows.values())).reshape(-1, table.joint_action_count)
        arrays[f"tables/{index}.states"] = np.frombuffer(states_json.encode(), dtype=np.uint8)
        arrays[f"tables/{index}.values"] = values
        action_counts_by_table[name] = dict(zip(table.agents, table.action_counts, strict=True))
    checkpoint.save(arrays, state | {"tables": action_counts_by_table})


def read_tables(checkpoint: Checkpoint) -> Tables:
    """Return all tables of `checkpoint` by name; none for a neural learner's checkpoint."""
    action_counts_by_table = checkpoint.read_state().get("tables", {})
    arrays = checkpoint.read_arrays("tables/")
    tables = {name: QTable(action_counts) for name, action_counts in action_counts_by_table.items()}
    for index, table in enumerate(tables.values()):
        try:
            # JSON has turned the states' tuples into lists, which are not hashable.
            states = encode_observation(json.loads(arrays[f"{index}.states"].tobytes()))
            assert isinstance(states, tuple)
            values = arrays[f"{index}.values"].reshape(len(states), table.joint_action_count)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"the checkpoint {checkpoint.directory} is damaged: table {index} in state.json "
                f"does not match the tensors: {error!r}"
            ) from None
        table.rows = dict(zip(states, values, strict=True))
    return tables


def load_tables(checkpoint: Checkpoint, tables: Tables) -> None:
    """Replace the rows of each of `tables` by those of the stored table with the same agents.

    Other stored tables are ignored, such as that of a team that now acts at random.
    """
    stored_by_agents = {tuple(table.agents): table for table in read_tables(checkpoint).values()}
    for table in tables.values():
        stored = stored_by_agents.get(tuple(table.agents))
        if stored is None or stored.action_counts != table.action_counts:
            available = "; ".join(map(_format_agents, stored_by_agents)) or "none"
            raise InputError(
                f"{checkpoint.directory} has no table for {_format_agents(table.agents)}; "
                f"its tables are: {available}"
            )
        table.rows = stored.rows


def _format_agents(agents: Sequence[str]) -> str:
    return " with ".join(agents)

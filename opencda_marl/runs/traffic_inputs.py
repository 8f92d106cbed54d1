"""Identifies a profile's road networks and demand files by their content.

The hashes let a resume detect a changed file. The episode fingerprints let an evaluation detect
traffic that the policy was trained on. A fingerprint is a hash of an episode's schedule, so it does
not depend on the formatting of the file.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opencda_marl.config.schema import Profile
from sim_bridge.io.files import compute_sha256
from sim_bridge.roads.sumocfg import SumoInputs

if TYPE_CHECKING:
    from sim_bridge.traffic.schedule import Demand, Stream

# These `scenario` keys configure how a baseline controls the junction, and not the task.
_BASELINE_KEYS = ("control", "signal")
# The task hash includes the content of these files in place of their paths.
_PATH_KEYS = ("name", "network", "routes", "replay")


@dataclass(frozen=True)
class TrafficInputs:
    network_hash: str | None = None
    routes_hash: str | None = None
    # Includes the validation episodes, because they select the best checkpoint.
    training_fingerprints: tuple[str, ...] = ()
    # Pairs of a demand file's hash and the fingerprints of its evaluation episodes.
    held_out_fingerprints: tuple[tuple[str, tuple[str, ...]], ...] = ()
    messages: tuple[str, ...] = ()  # Describe the demand and the ignored input to the user.
    user_network_hashes: tuple[str, ...] = ()  # Excludes generated networks.
    files: tuple[Path, ...] = ()  # Every network and demand file that is read.

    def build_manifest_fields(self, parent_manifest: dict[str, Any]) -> dict[str, Any]:
        """Return the episode history for `run.json`, merged with that of `parent_manifest`.

        `parent_manifest` belongs to the `training.init_from` run, and is empty without one. An
        episode is held out only if both runs hold it out.
        """
        held_out = dict(parent_manifest.get("held_out_episodes", {}))
        for file_hash, fingerprints in self.held_out_fingerprints:
            allowed = held_out.get(file_hash, fingerprints)
            held_out[file_hash] = [value for value in fingerprints if value in allowed]
        replayed = [*parent_manifest.get("replayed_episodes", ()), *self.training_fingerprints]
        return {"replayed_episodes": list(dict.fromkeys(replayed)), "held_out_episodes": held_out}

    def is_seen_in_training(self, manifest: dict[str, Any]) -> bool:
        """Return whether the run of `manifest` may have trained on these evaluation episodes.

        That includes a run that split the same file differently, and so held out other episodes.
        """
        replayed = set(manifest["replayed_episodes"])
        for file_hash, fingerprints in self.held_out_fingerprints:
            held_out = set(manifest["held_out_episodes"].get(file_hash, fingerprints))
            if replayed.intersection(fingerprints) or not held_out.issuperset(fingerprints):
                return True
        return False


def load_traffic_inputs(profile: Profile) -> TrafficInputs:
    """Read the networks and demand files of every junction in `profile.scenario`."""
    if profile.task != "traffic":
        return TrafficInputs()
    # Imported here, so that reading a stored run does not load the simulator.
    from sim_bridge.roads.layout import Layout
    from sim_bridge.traffic.routes.windows import WindowedDemand
    from sim_bridge.traffic.schedule import Stream
    from sim_bridge.traffic.sources import has_vehicles, list_demand_files, load_demand

    scenario = profile.scenario
    network_hashes: list[str] = []
    user_network_hashes: list[str] = []
    demand_identifiers: list[str] = []
    training_fingerprints: list[str] = []
    held_out_fingerprints: list[tuple[str, tuple[str, ...]]] = []
    messages: list[str] = []
    files: list[Path] = []
    for junction in scenario.junctions:
        layout = Layout(junction, scenario)
        sumo_inputs = layout.input_files
        demand = load_demand(layout, scenario)
        file_hashes = {
            file: compute_sha256(file.read_bytes()) for file in list_demand_files(layout, scenario)
        }
        files += file_hashes.keys()
        network_hashes.append(layout.source_network.hash)
        if junction.network:
            user_network_hashes.append(layout.source_network.hash)
            files += [Path(junction.network), sumo_inputs.network, *sumo_inputs.additional]
        demand_identifiers += file_hashes.values()
        demand_identifiers += _list_demand_options(sumo_inputs, file_hashes.keys())

        training_fingerprints += _compute_fingerprints(demand, Stream.TRAINING, Stream.VALIDATION)
        evaluation_fingerprints = _compute_fingerprints(demand, Stream.EVALUATION)
        if isinstance(demand, WindowedDemand) and demand.shares_evaluation_vehicles:
            training_fingerprints += evaluation_fingerprints
        held_out_fingerprints += [
            (file_hash, evaluation_fingerprints)
            for file, file_hash in file_hashes.items()
            if file not in sumo_inputs.additional or has_vehicles(file)
        ]

        messages.append(f"Demand on {layout.name}: {demand.format_description()}")
        messages += [f"Ignored: {item}" for item in (*layout.ignored, *demand.ignored)]
    return TrafficInputs(
        network_hash=_combine_hashes(network_hashes),
        routes_hash=_combine_hashes(demand_identifiers),
        training_fingerprints=tuple(training_fingerprints),
        held_out_fingerprints=tuple(held_out_fingerprints),
        messages=tuple(messages),
        user_network_hashes=tuple(user_network_hashes),
        files=tuple(files),
    )


def is_task_setting(key: str) -> bool:
    """Return whether the dotted settings key `key` is part of the task's definition."""
    block, _, subkey = key.partition(".")
    return block == "scenario" and subkey.partition(".")[0] not in _BASELINE_KEYS


def build_task_label(profile: Profile, traffic: TrafficInputs) -> str:
    """Return the `task` field of a summary: a description and a six-digit hash.

    Two profiles have the same hash if each seed gives both the same traffic on the same backend.
    """
    settings = profile.to_stored_dict()
    hashed_values = (
        profile.backend_name,
        settings["carla"] if profile.uses_carla else settings.get("pursuit"),
        _select_task_settings(settings.get("scenario", {})),
        traffic.user_network_hashes,
        traffic.routes_hash,
    )
    task_hash = compute_sha256(json.dumps(hashed_values, sort_keys=True))[:6]
    description: str = profile.backend_name
    if profile.task == "traffic":
        scenario = profile.scenario
        description = f"{Path(scenario.network or scenario.name).name} on {description}"
        if scenario.demand_vph and not scenario.replay:
            description += f" at {scenario.demand_vph:,.0f} veh/h"
    return f"{description} ({task_hash})"


def _select_task_settings(scenario: dict[str, Any]) -> dict[str, Any]:
    """Return `scenario` without paths and baseline settings, also in each junction of its mix."""
    excluded_keys = (*_PATH_KEYS, *_BASELINE_KEYS)
    selected = {key: value for key, value in scenario.items() if key not in excluded_keys}
    mix = [_select_task_settings(junction) for junction in scenario.get("mix", ())]
    return selected | {"mix": mix}


def _compute_fingerprints(demand: "Demand", *streams: "Stream") -> tuple[str, ...]:
    """Return the distinct fingerprints of the non-empty episodes that are read from a file."""
    fingerprints = (
        schedule.compute_fingerprint()
        for stream in streams
        for schedule in demand.get_fixed_schedules(stream) or ()
        if len(schedule)
    )
    return tuple(dict.fromkeys(fingerprints))


def _list_demand_options(sumo_inputs: SumoInputs, demand_files: Collection[Path]) -> list[str]:
    """Return the `.sumocfg` options that change the traffic of `demand_files`, as strings."""
    if not demand_files:
        return []
    options = []
    has_only_additional_files = set(demand_files) <= set(sumo_inputs.additional)
    if sumo_inputs.routes or has_only_additional_files:
        options.append(str(sumo_inputs.period_s))
    if sumo_inputs.scale != 1:
        options.append(f"scale={sumo_inputs.scale}")
    return [*options, *sumo_inputs.routing_options]


def _combine_hashes(values: list[str]) -> str | None:
    """Return the hash of several values, a single value unchanged, or None for an empty list."""
    if len(values) > 1:
        return compute_sha256(" ".join(values))
    return values[0] if values else None

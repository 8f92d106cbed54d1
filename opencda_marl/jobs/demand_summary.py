"""Summarises a scenario's demand without computing its conflict zones."""

from statistics import fmean
from typing import Any

from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.roads.layout import Layout
from sim_bridge.settings import ScenarioSettings
from sim_bridge.traffic.sources import load_demand


def summarise_demand(scenario: ScenarioSettings) -> dict[str, Any]:
    """Return the object that `inspect --json` prints.

    The scenarios of a mix get equally many episodes, so their rates are averaged with equal
    weights, and their mean vehicle lengths are weighted by those rates.
    """
    default_type = VehicleType.from_settings(scenario.vehicle)
    statistics, ignored = [], []
    for junction_settings in scenario.junctions:
        layout = Layout(junction_settings, scenario)
        demand = load_demand(layout, scenario)
        statistics.append(demand.compute_statistics(default_type))
        prefix = f"{layout.name}: " if scenario.mix else ""
        ignored += [prefix + note for note in (*layout.ignored, *demand.ignored)]
    vehicle_counts, lengths_m, rates_vph = zip(*statistics, strict=True)
    weighted_lengths = (length * rate for length, rate in zip(lengths_m, rates_vph, strict=True))
    return {
        "vehicle_count": None if None in vehicle_counts else sum(vehicle_counts),
        "mean_length_m": round(sum(weighted_lengths) / sum(rates_vph), 6),
        "mean_demand_vph": round(fmean(rates_vph), 6),
        "ignored": ignored,
    }


def has_driver_parameters(scenario: ScenarioSettings) -> bool:
    """Return whether a route file of `scenario` sets parameters of SUMO's drivers."""
    layouts = (Layout(junction_settings, scenario) for junction_settings in scenario.junctions)
    return any(load_demand(layout, scenario).driver_types for layout in layouts)

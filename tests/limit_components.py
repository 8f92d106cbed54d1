"""Registers a filter and a driver with settings, which behave as built-ins do for stored runs."""

import numpy as np

from opencda_marl.api.drivers import DRIVERS, DriverEntry
from opencda_marl.api.filters import ACTION_FILTERS, ActionFilterEntry
from sim_bridge.drivers.base import StatefulDriver
from sim_bridge.filters.base import ActionFilter
from sim_bridge.settings import Settings


class LimitSettings(Settings):
    speed_mps: float = 9.0
    start_s: float = 0.0  # The limit applies from this time of an episode.


def compute_speed_limits(component, vehicles):
    is_started = component.clock.times_s[vehicles["world"]] >= component.settings.start_s
    return np.where(is_started, component.settings.speed_mps, 100.0)


class LimitFilter(ActionFilter):
    def filter_speeds(self, vehicles, target_speeds_mps):
        return np.minimum(target_speeds_mps, compute_speed_limits(self, vehicles))


class LimitDriver(StatefulDriver):
    def target_speeds(self, vehicles, own):
        return compute_speed_limits(self, vehicles)[own]


def register_limit_components(monkeypatch):
    """Register the action filter `limit` and the driver `limit` until the test ends."""
    monkeypatch.setitem(ACTION_FILTERS, "limit", ActionFilterEntry(LimitFilter, LimitSettings))
    monkeypatch.setitem(DRIVERS, "limit", DriverEntry(LimitDriver, LimitSettings))

"""Observation models, which turn vehicle records into the inputs of a policy."""

from sim_bridge.observations.standard import observe

__all__ = ["observe"]

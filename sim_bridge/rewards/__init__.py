"""Reward components, and the model that weights them and sums them into objectives."""

from sim_bridge.rewards.components import Happenings

__all__ = ["Happenings"]

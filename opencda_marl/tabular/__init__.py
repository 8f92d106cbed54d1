"""Tabular Q-learning with independent or per-team tables, and two tasks to run it on."""

from opencda_marl.tabular.learners import CQL, IQL, MixedTrainer

__all__ = ["CQL", "IQL", "MixedTrainer"]

"""The neural learners, with their networks and storage. This package imports no simulator.

Array shapes in docstrings use these symbols:

    n  rows of a batch of observations
    T  transitions of a rollout
    B  transitions of a replay batch
    K  objectives
"""

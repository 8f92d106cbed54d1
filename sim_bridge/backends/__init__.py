"""Simulator backends. Each implements the `Backend` protocol in `base.py`."""

"""Wraps traffic simulators in one batched interface of observations, rewards and outcomes."""

from sim_bridge.io.kernel_cache import install_kernel_cache

install_kernel_cache(__name__)

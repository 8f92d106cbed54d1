"""Decorators for functions that numba compiles only as part of the kernels that call them.

Unlike `njit`, they generate no Python wrapper. A wrapper unboxes every array of a `PlanningModel`,
which multiplies the compilation time. A call from Python runs the uncompiled function.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def register_helper(function: Function) -> Function:
    register_jitable(function)
    return function


def register_leaf(function: Function) -> Function:
    """For a function that allocates no array, and so needs no atomic reference counting."""
    register_jitable(_nrt=False, error_model="numpy")(function)
    return function

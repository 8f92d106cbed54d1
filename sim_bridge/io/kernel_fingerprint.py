"""Serialises the inputs from which numba compiles a kernel.

These are its bytecode, its argument types and every global that it reads, recursively through the
kernels that it calls. Comments, line numbers and unrelated code are not included, so editing them
causes no recompilation. Implementations registered with `numba.extending.overload` are not covered.
"""

from collections.abc import Iterator
from enum import EnumMeta
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np


def compute_fingerprint(kernel: Any, cache_key: tuple[Any, ...]) -> bytes:
    """Return bytes that change whenever an input to the compilation of `kernel` changes.

    `cache_key` is numba's key, which holds the argument types and the target CPU.
    """
    versions = numba.__version__, llvmlite.__version__, np.__version__
    serialiser = _Serialiser(package=kernel.__module__.partition(".")[0])
    return repr(serialiser.serialise_value((versions, cache_key, kernel))).encode()


class _Serialiser:
    """Converts values to nested lists whose `repr` is the same in every process.

    Functions and modules outside `package` are identified only by name, because the fingerprint
    includes the library versions.
    """

    def __init__(self, package: str) -> None:
        self._package = package
        self._function_indices: dict[FunctionType, int] = {}

    def serialise_value(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            return [value.__module__, value.__qualname__, self._serialise_members(value)]
        if isinstance(value, FunctionType):
            return self._serialise_function(value)
        if isinstance(value, CodeType):
            return [
                value.co_code,
                value.co_names,
                value.co_varnames,
                self.serialise_value(value.co_consts),
            ]
        if isinstance(value, numba.types.Type):
            return [type(value).__name__, self.serialise_value(value.key)]
        if isinstance(value, tuple | list):
            return [self.serialise_value(item) for item in (type(value), *value)]
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, np.ndarray):
            return [value.dtype, value.shape, value.tobytes()]
        if hasattr(value, "__wrapped__"):  # A kernel, or another decorated function.
            options = [getattr(value, name, None) for name in ("targetoptions", "locals")]
            return [self.serialise_value(value.__wrapped__), options]
        return value

    def _serialise_members(self, cls: Any) -> Any:
        """Return an enum's members, or a named tuple's field names and defaults."""
        if isinstance(cls, EnumMeta):
            return dict(cls.__members__)
        return [getattr(cls, name, None) for name in ("_fields", "_field_defaults")]

    def _serialise_function(self, function: FunctionType) -> Any:
        """Serialise a function on its first visit. Later visits, as in a cycle, give an index."""
        name = f"{function.__module__}.{function.__qualname__}"
        if not self._is_in_package(function.__module__):
            return name
        if function in self._function_indices:
            return self._function_indices[function]
        self._function_indices[function] = len(self._function_indices)
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        names = sorted(set(_iter_names(function.__code__)))
        global_values = list(self._iter_globals(function.__globals__, names, set()))
        parts = function.__code__, function.__defaults__, closure, global_values
        return [name, self.serialise_value(parts)]

    def _iter_globals(
        self, namespace: dict[str, Any], names: list[str], visited_modules: set[ModuleType]
    ) -> Iterator[tuple[str, Any]]:
        """Yield the entries of `namespace` in `names`, recursing into the package's modules."""
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            yield name, value
            is_new_module = isinstance(value, ModuleType) and value not in visited_modules
            if is_new_module and self._is_in_package(value.__name__):
                visited_modules.add(value)
                yield from self._iter_globals(vars(value), names, visited_modules)

    def _is_in_package(self, module_name: str) -> bool:
        return module_name.partition(".")[0] == self._package


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code`, its comprehensions and its closures."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)

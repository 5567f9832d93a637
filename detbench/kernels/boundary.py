"""The one way into compiled code.

A kernel's annotations are its signature. Compiled code checks nothing, so calls are coerced
to it and their shapes are checked. They go to the module built with the wheel, or to numba's JIT.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from detbench.base.parallel import ForkSafeLock

Function = TypeVar("Function", bound=Callable[..., Any])

# Annotation -> element type and number of dimensions.
TYPES = {
    "int": ("int64", 0),
    "float": ("float64", 0),
    "Floats": ("float64", 1),
    "Ints": ("int64", 1),
    "Flags": ("bool", 1),
    "Bytes": ("uint8", 1),
    "FloatTable": ("float64", 2),
    "IntTable": ("int64", 2),
    "Int32Table": ("int32", 2),
    "FlagTable": ("bool", 2),
    "ByteTable": ("uint8", 2),
}
# No fastmath: one bit flips a match.
OPTIONS: dict[str, Any] = {"error_model": "numpy"}
KERNELS: list[Callable[..., Any]] = []
_unregistered_helpers: list[tuple[Callable[..., Any], dict[str, Any]]] = []
_compiling = ForkSafeLock()


@functools.cache
def fingerprint() -> int:
    """A checksum of the kernel sources, so that stale machine code is never run."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


def module_name() -> str:
    """The name of kernels that are built against this NumPy.

    A build against NumPy 2 runs on 1 too. One against 1 has a name that is never tried on 2,
    where merely importing it prints a traceback.
    """
    return "_compiled_numpy1" if np.__version__.startswith("1.") else "_compiled"


@functools.cache
def compiled_module() -> ModuleType | None:
    """The kernels built with the wheel, if there are any and they match the sources."""
    if os.environ.get("DETBENCH_KERNELS") == "jit":
        return None
    for name in dict.fromkeys(("_compiled", module_name())):
        try:
            module = importlib.import_module(f"detbench.kernels.{name}")
        except ImportError:
            continue
        if module.fingerprint() == fingerprint():
            return module
    return None


def _parameters(function: Callable[..., Any]) -> list[tuple[str, int]]:
    return [TYPES[kind] for name, kind in function.__annotations__.items() if name != "return"]


def prepare(function: Callable[..., Any]) -> tuple[Any, ...]:
    """Make the helpers known to numba, and return the kernel's argument types."""
    import numba
    from numba.extending import register_jitable

    while _unregistered_helpers:
        helping, options = _unregistered_helpers.pop()
        register_jitable(**OPTIONS, **options)(helping)
    elements = [(numba.from_dtype(np.dtype(dtype)), ndim) for dtype, ndim in _parameters(function)]
    return tuple(
        numba.types.Array(element, ndim, "C", readonly=True) if ndim else element
        for element, ndim in elements
    )


@functools.cache
def _announce_compiling() -> None:
    print("detbench: compiling kernels; later runs reuse them", file=sys.stderr)


@functools.cache
def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    import numba
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        def on_start(self, event: object) -> None:
            _announce_compiling()

        def on_end(self, event: object) -> None:
            """Only the start is of interest."""

    # numba watches only the kernel's own file; its name must cover the helpers' files too.
    function.__qualname__ = f"{function.__name__}_{fingerprint():08x}"
    with event.install_listener("numba:compile", Notice()):
        compile_kernel = numba.njit([prepare(function)], nogil=True, cache=True, **OPTIONS)
        return cast("Callable[..., Any]", compile_kernel(function))


def _coerce(value: Any, dtype: str, ndim: int) -> Any:
    if ndim == 0:
        return int(value) if dtype == "int64" else float(value)
    array = np.asarray(value, dtype, "C")
    array = array if array.flags.aligned else array.copy()
    if array.ndim != ndim:
        raise TypeError(f"a kernel needs {ndim} dimensions, not {array.ndim}")
    return array


def _axes(shape: str) -> list[tuple[int | None, str, int]]:
    """For each length in a shape: its axis or None for the last value, its name, and any +1."""
    axes, _, end = shape.partition(" -> ")
    listed = [
        (at, axis.removesuffix("+1"), axis.endswith("+1")) for at, axis in enumerate(axes.split())
    ]
    return [*listed, (None, end, 0)] if end else [*listed]


def _fits(array: Any, axes: list[tuple[int | None, str, int]], sizes: dict[str, int]) -> bool:
    for at, name, spare in axes:
        if at is not None or len(array):
            size = (int(array[-1]) if at is None else array.shape[at]) - spare
            if size < 0 or size != (int(name) if name.isdigit() else sizes.setdefault(name, size)):
                return False
    return True


def kernel(**shapes: str) -> Callable[[Function], Function]:
    """Mark a function that Python calls. Its arguments are read-only.

    `shapes` gives the axes of arguments, as in "N 4". One letter is one length throughout a call.
    "F+1 -> N" is a list of offsets that ends at N.
    """

    def mark(function: Function) -> Function:
        KERNELS.append(function)
        parameters, names = _parameters(function), list(function.__annotations__)
        declared = [(names.index(name), name, _axes(shape)) for name, shape in shapes.items()]

        @functools.wraps(function)
        def call(*values: Any) -> Any:
            arguments = [_coerce(v, *kind) for v, kind in zip(values, parameters, strict=True)]
            sizes: dict[str, int] = {}
            for place, name, axes in declared:
                if not _fits(arguments[place], axes, sizes):
                    found = f"{function.__name__}: {name} has shape {arguments[place].shape}"
                    raise TypeError(f"{found}, which is not {shapes[name]}")
            if module := compiled_module():
                return getattr(module, function.__name__)(*arguments)
            with _compiling:
                compiled = _jit(function)
            return compiled(*arguments)

        return cast("Function", call)

    return mark


def helper(function: Function) -> Function:
    """Mark a function that only kernels call."""
    _unregistered_helpers.append((function, {}))
    return function


def inlined(function: Function) -> Function:
    """Mark a helper of a hot loop. It counts no references, so it may make or return no array."""
    _unregistered_helpers.append((function, {"_nrt": False, "forceinline": True}))
    return function

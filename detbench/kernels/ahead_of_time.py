"""Compile every kernel into one extension module. The wheel build runs this."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from typing import Any
from unittest import mock

from detbench import kernels
from detbench.kernels import boundary


def build(folder: str) -> None:
    """Write the extension module into `folder`."""
    from numba.core.compiler import Flags
    from numba.pycc import CC

    for module in pkgutil.iter_modules(kernels.__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{kernels.__name__}.{module.name}")
    compiler = CC(boundary.module_name())
    compiler.output_dir = folder
    for function in boundary.KERNELS:
        compiler.export(function.__name__, boundary.prepare(function))(function)
    checksum = boundary.fingerprint()
    compiler.export("fingerprint", "int64()")(lambda: checksum)

    def flags_of_the_jit() -> Any:
        flags: Any = Flags()
        flags.release_gil = True
        flags.error_model = boundary.OPTIONS["error_model"]
        return flags

    # pycc takes no options, and would otherwise hold the GIL and raise on division by zero.
    with mock.patch("numba.pycc.compiler.Flags", flags_of_the_jit):
        compiler.compile()


if __name__ == "__main__":
    build(sys.argv[1])

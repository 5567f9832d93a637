"""Adds the kernels, compiled ahead of time, to the wheel. Without a compiler the JIT serves."""

import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildKernels(build_ext):
    def build_extension(self, extension: Extension) -> None:
        target = Path(self.get_ext_fullpath(extension.name)).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        command = [sys.executable, "-m", "detbench.kernels.ahead_of_time", str(target.parent)]
        if subprocess.run(command, cwd=Path(__file__).parent, check=False).returncode:
            self.warn("the kernels were not compiled; numba's JIT will compile them on first use")


# As `module_name` in detbench/kernels/boundary.py, which cannot be imported from here.
has_numpy_1 = find_spec("numpy") and version("numpy").startswith("1.")
module_name = "_compiled_numpy1" if has_numpy_1 else "_compiled"

setup(
    ext_modules=[Extension(f"detbench.kernels.{module_name}", sources=[], optional=True)],
    cmdclass={"build_ext": BuildKernels},
)

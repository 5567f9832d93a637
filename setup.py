"""Adds the kernels, compiled ahead of time, to the wheel. Without a compiler the JIT serves."""

import subprocess
import sys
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


setup(
    ext_modules=[Extension("detbench.kernels._compiled", sources=[], optional=True)],
    cmdclass={"build_ext": BuildKernels},
)

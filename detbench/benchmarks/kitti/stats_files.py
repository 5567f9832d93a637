"""The KITTI devkit's curve files."""

import math
from pathlib import Path
from urllib.parse import unquote

from detbench.base.files import PathLike, file_name, write_file
from detbench.core.run import Run

_SUFFIXES = {
    "bbox": "detection",
    "aos": "orientation",
    "bev": "detection_ground",
    "3d": "detection_3d",
}


def write_stats(result: Run, folder: PathLike) -> None:
    """`stats_<class>_<metric>.txt`: a line of 41 values for each level."""
    files: dict[str, str] = {}
    for curve, values in result.details["samples"].items():
        name, metric, _ = curve.split("/")
        if metric in _SUFFIXES:
            file = f"stats_{file_name(unquote(name).lower())}_{_SUFFIXES[metric]}.txt"
            line = "".join(f"{math.nan if value is None else value:f} " for value in values)
            files[file] = f"{files.get(file, '')}{line}\n"
    for file, content in files.items():
        write_file(Path(folder) / file, content)

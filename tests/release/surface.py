"""Describes what a program can depend on: names, parameters, flags and JSON keys."""

import inspect
from importlib import import_module

import click
from support import (
    COCO,
    CONFIGS,
    KITTI,
    KITTI_TRACKING,
    MOT,
    SAMPLES,
    VOC,
    WORSE,
    run,
    scored,
)

import detbench
from detbench.cli import cli

MEMBERS = (
    "Boxes.from_arrays Evaluator.update Evaluator.merge Evaluator.compute Result.curve "
    "Result.counts Result.to_json Comparison.to_json Leaderboard.to_json"
)
FUNCTIONS = {
    "geometry": "iou_2d iou_bev iou_3d iou_2d_aligned iou_bev_aligned iou_3d_aligned",
    "compat.openpcdet": "get_official_eval_result",
    "compat.mmdet3d": "kitti_eval",
}
# Programs receive these and never make them.
RECEIVED = ("Boxes", "Comparison", "Counts", "DetbenchError", "Leaderboard", "Note", "Result")


def python_names():
    found = {name: getattr(detbench, name) for name in detbench.__all__ if name != "geometry"}
    for member in MEMBERS.split():
        owner, name = member.split(".")
        found[member] = getattr(found[owner], name)
    for module, names in FUNCTIONS.items():
        for name in names.split():
            found[f"{module}.{name}"] = getattr(import_module(f"detbench.{module}"), name)
    return {
        name: [] if name in RECEIVED else list(map(str, _parameters(each)))
        for name, each in found.items()
    }


def _parameters(function):
    """Each as `name=default`, after its position if it can be passed by position."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = f"{position}: " if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        yield place + str(each.replace(annotation=each.empty))


def commands(group=cli, path=""):
    found, context = {}, click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        options = [each for each in command.params if isinstance(each, click.Option)]
        # What the code calls a positional argument is nobody's business, so only their number is.
        arguments = [f"argument {place}" for place in range(len(command.params) - len(options))]
        found[path + name] = arguments + [line for each in options for line in _spellings(each)]
        if isinstance(command, click.Group):
            found |= commands(command, f"{path}{name} ")
    return found


def _spellings(parameter):
    values = getattr(parameter.type, "choices", None) or ["VALUE"]
    # An option that may be repeated may also be given once.
    endings = ["", " ..."] if parameter.multiple else [""]
    return [
        flag if parameter.is_flag else f"{flag} {value}{ending}"
        for flag in parameter.opts + parameter.secondary_opts
        for ending in endings
        for value in values
    ]


def json_keys(folder):
    """The paths in each command's JSON. Metric keys are pinned by the stored runs."""
    old, new, history = folder / "old.run", folder / "new.run", folder / "history.sqlite"
    table, explained = SAMPLES / "classifier.csv", ["--explain", "--slice", "size"]
    run("kitti", *KITTI, "--save", old)
    run("kitti", *WORSE, "--save", new)
    night = [
        "nightly",
        CONFIGS / "nightly.toml",
        "--history",
        history,
        "--reports",
        folder,
        "--first-run",
    ]
    run(*night, "--commit", "abc")
    documents = {
        "kitti": scored("kitti", *KITTI, *explained, "--size-order", "lhw", "--as-is"),
        "coco": scored("coco", *COCO, *explained),
        "voc": scored("voc", *VOC, *explained),
        "mot": scored("mot", *MOT, "--slice", "size"),
        "kitti-tracking": scored("kitti-tracking", *KITTI_TRACKING),
        "ab3dmot": scored("kitti-tracking", *KITTI_TRACKING, "--protocol", "ab3dmot"),
        "classify": scored("classify", table, "--label", "is_car", "--score", "p_car"),
        "correlate": scored("correlate", table, "p_car", "p_bus"),
        "compare": scored("compare", old, new, "--gate", CONFIGS / "gate.toml", status=1),
        "leaderboard": scored("leaderboard", "mot", *MOT, SAMPLES / "mot/jumpy"),
        "check": scored("check", KITTI[1]),
        "nightly": scored(*night, "--commit", "abc"),
        "history list": scored("history", "list", history),
        "history trend": scored("history", "trend", history),
    }
    return {name: sorted(set(_paths(each, ""))) for name, each in documents.items()}


def _paths(value, path):
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _paths(inner, f"{path}.{'KEY' if '/' in key else key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _paths(inner, f"{path}[]")

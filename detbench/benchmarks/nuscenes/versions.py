"""A nuScenes data root: its versions, their scenes and samples, and the split to score."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.parallel import cached_property
from detbench.formats.folders import Folder, Member

_VAL = """3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630
632-638 770-771 775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073"""
_TRAIN_DETECT = """1-2 41-76 161-168 170-176 190-196 199-200 202-204 206-214 254-264 283-306
315-318 321 323-324 347-375 382 420-439 457-459 461-465 467-469 471-472 474-480 566 568 570-578 580
582-583 665-679 681 683-689 739-741 744 746-747 749-752 757-765 767-769 868-873 875-878 880 882-903
945 947 949 952-953 955-961 975-984 988-991 1011-1025 1074-1102 1104-1105"""
_MINI_VAL, _MINI_TRAIN = "103 916", "61 553 655 757 796 1077 1094 1100"

_EVERYTHING = "all"
# The number of samples in the official data, for a check without its tables.
SAMPLES = {"val": 6019, "test": 6008, "train": 28130, "mini_val": 81, "mini_train": 323}
_BUILT_IN = (*SAMPLES, "train_detect", "train_track")
Table = TypeVar("Table")
_MARK = "scene.json"


def _named(numbers: str) -> set[str]:
    spans = [[int(end) for end in span.split("-")] for span in numbers.split()]
    return {f"scene-{number:04}" for span in spans for number in range(span[0], span[-1] + 1)}


def _built_in(version: str, scenes: Collection[str]) -> dict[str, set[str]]:
    """The splits of a version that has these scenes, the usual one first."""
    present = set(scenes)
    if version.endswith("mini"):
        return {
            "mini_val": present & _named(_MINI_VAL),
            "mini_train": present & _named(_MINI_TRAIN),
        }
    if version.endswith("test"):
        return {"test": present}
    val = present & _named(_VAL)
    if not version.endswith("trainval"):
        # Tables under another name, or somebody's own.
        return {"val": val, _EVERYTHING: present}
    train, half = present - val, present & _named(_TRAIN_DETECT)
    return {"val": val, "train": train, "train_detect": half, "train_track": train - half}


class Named(msgspec.Struct, gc=False):
    token: str
    name: str


class Sample(msgspec.Struct, gc=False):
    token: str
    scene_token: str
    timestamp: int
    row: int = 0


@dataclass(frozen=True, eq=False)
class Version:
    """One folder of tables."""

    name: str
    where: str
    files: dict[str, Member]

    def member(self, table: str) -> Member:
        if table not in self.files:
            raise DetbenchError(f"{self.where} lacks the table {table}.json")
        return self.files[table]

    def whole(self, table: str, kind: type[Table]) -> Table:
        member = self.member(table)
        try:
            return msgspec.json.decode(member.text(), type=kind, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise DetbenchError(f"{member.where}: {error}") from error

    def names(self, table: str) -> dict[str, str]:
        return {row.token: row.name for row in self.whole(table, list[Named])}

    def follow(self, tokens: Sequence[str], known: dict[str, Any], table: str) -> list[Any]:
        """The values that these tokens stand for in another table."""
        try:
            return list(map(known.__getitem__, tokens))
        except KeyError as error:
            message = (
                f"{self.where}: another table names the token {error}, which {table}.json lacks"
            )
            raise DetbenchError(message) from error

    @cached_property
    def scenes(self) -> dict[str, list[Sample]]:
        """Each scene's samples in time order."""
        names, samples = self.names("scene"), self.whole("sample", list[Sample])
        by_scene: dict[str, list[Sample]] = {}
        owners = self.follow([sample.scene_token for sample in samples], names, "scene")
        for row, (sample, scene) in enumerate(zip(samples, owners, strict=True)):
            sample.row = row
            by_scene.setdefault(scene, []).append(sample)
        by_time = attrgetter("timestamp")
        return {name: sorted(by_scene[name], key=by_time) for name in sorted(by_scene)}

    def split(self, name: str, scenes: Collection[str], is_custom: bool = False) -> Split:
        present, lacking = self.scenes.keys() & scenes, set(scenes) - self.scenes.keys()
        return Split(self, name, tuple(sorted(present)), is_custom, tuple(sorted(lacking)))

    @cached_property
    def splits(self) -> list[Split]:
        """The splits that have a scene here. A built-in name cannot be redefined."""
        usual = _built_in(self.name, self.scenes)
        custom = self.whole("splits", dict[str, list[str]]) if "splits" in self.files else {}
        splits = [self.split(name, scenes) for name, scenes in usual.items()]
        splits += [self.split(name, custom[name], True) for name in custom if name not in _BUILT_IN]
        return [split for split in splits if split.scenes]


class Split(NamedTuple):
    """Some scenes of a version. A custom split is one from its splits.json."""

    version: Version
    name: str
    scenes: tuple[str, ...]
    is_custom: bool
    lacking: tuple[str, ...]  # listed scenes that the tables do not have

    @property
    def samples(self) -> list[Sample]:
        return [sample for scene in self.scenes for sample in self.version.scenes[scene]]


def _in_folder(folder: Folder) -> list[Version]:
    by_place: dict[str, dict[str, Member]] = {}
    for member in folder.ending(".json"):
        by_place.setdefault(posixpath.dirname(member.name), {})[member.stem] = member
    return [
        Version(
            posixpath.basename(place) or folder.name, f"{folder.where}/{place}".rstrip("/"), files
        )
        for place, files in by_place.items()
        if "scene" in files
    ]


def open_versions(
    given: Any, wanted: str | None, open_folder: Callable[[Any, bool], Folder]
) -> list[Version]:
    """The versions in a data root, in one version's folder, or in an archive of either."""
    places = [given]
    if isinstance(given, (str, os.PathLike)) and os.path.isdir(given):
        # A data root also holds millions of sensor files, which must not be listed.
        inner = [os.path.join(given, name) for name in sorted(os.listdir(given))]
        marked = [path for path in inner if os.path.exists(os.path.join(path, _MARK))]
        places = marked if marked or os.path.isdir(os.path.join(given, "samples")) else places
    versions = [version for place in places for version in _in_folder(open_folder(place, True))]
    if not versions:
        raise DetbenchError(
            f"{given} holds no nuScenes tables: expected a folder such as v1.0-trainval with "
            f"{_MARK} in it. For one text file a frame, pass --text-format"
        )
    if wanted and wanted not in (names := [version.name for version in versions]):
        raise DetbenchError(f"{given} has no version {wanted}, only {first_few(names)}")
    chosen = [version for version in versions if wanted in (None, version.name)]
    return sorted(chosen, key=lambda version: not version.name.endswith("trainval"))


def choose_split(versions: list[Version], name: str | None, covered: Collection[str]) -> Split:
    """The split of this name, or else the smallest built-in one that holds the covered scenes.

    A custom split is never guessed, since results that lack scenes might happen to fit one.
    """
    known = [split for version in versions for split in version.splits]
    if name:
        whole = [version.split(_EVERYTHING, version.scenes) for version in versions]
        candidates = [split for split in known + whole if split.name == name]
        if not candidates:
            places = " or ".join(version.where for version in versions)
            listed = first_few(dict.fromkeys(split.name for split in known + whole), 12)
            raise DetbenchError(f"{places} has no scene of a split {name}; it has {listed}")
        return max(candidates, key=lambda split: len(set(covered).intersection(split.scenes)))
    holding = [
        split for split in known if not split.is_custom and set(covered) <= set(split.scenes)
    ]
    if not holding:
        raise DetbenchError(
            f"no built-in split holds the results' {pluralise(len(covered), 'scene')}; choose "
            f"among {first_few(dict.fromkeys([_EVERYTHING, *(s.name for s in known)]), 12)} "
            "with --split"
        )
    return min(holding, key=lambda split: len(split.scenes)) if covered else holding[0]

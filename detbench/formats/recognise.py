"""Guesses at the kind of a file that cannot be read, with advice for each kind."""

import re
from collections.abc import Collection

from detbench.base.errors import DetbenchError, first_few
from detbench.formats.delimited import fields_of, is_number
from detbench.formats.folders import Folder, Member

NO_CONFIDENCE = "A result needs its confidence, which Ultralytics writes only with save_conf=True"
_EXPORT = "write it out as text"
_UNKNOWN = "of a kind that is not read here; write the boxes as a table, such as CSV"
_PICKLE = (
    "a Python pickle, which is never opened. For OpenPCDet's result.pkl, call "
    "detbench.compat.openpcdet.get_official_eval_result, or test with --save_to_file to get text"
)
_BY_START = {
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\x93NUMPY": "a NumPy array. Load it, and pass it to detbench.Boxes.from_arrays",
    rb"ARROW1": "a Feather table",
    rb"PAR1": "Parquet, which must be unpacked and have a name that ends in .parquet",
    rb"PK\x03\x04": "a spreadsheet, a checkpoint, a saved run, or a zip without its .zip",
    rb"Rar!|7z\xbc\xaf|\x28\xb5\x2f\xfd": "an archive of a kind that is not read. Unpack it first",
    rb"\x1f\x8b": "gzip. Give it a name that ends in .gz, or unpack it",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"\x89HDF|MATLAB \d": f"an HDF5 or MATLAB file; {_EXPORT}",
    rb"SQLite format": f"a database; {_EXPORT}",
    rb"\s*(\[\s*[{\]]|\{\s*\")": f"JSON {_UNKNOWN}",
    rb"\s*<[?!a-zA-Z]": f"XML, perhaps tracklets, {_UNKNOWN}",
}
# What exports call the text files beside their labels. A picture may be called so too.
_COMPANION = re.compile(r"readme|licen[cs]e|(classes|train|val|valid|test|trainval)$", re.I)


def holds_rows(member: Member, least: int = 3) -> bool:
    """Whether any line is mostly numbers, of which it has at least so many."""
    for fields in map(fields_of, member.read().decode(errors="replace").splitlines()):
        numbers = sum(map(is_number, fields))
        if numbers >= least and 2 * numbers > len(fields):
            return True
    return False


def is_companion(member: Member) -> bool:
    """Whether this is a read-me, a licence or a list of names: so called, with text but no row."""
    if not (_COMPANION.match(member.stem) and member.name.lower().endswith(".txt")):
        return False
    return bool(member.read().strip()) and not holds_rows(member)


def looks_like(member: Member) -> str | None:
    """The kind of a file, with advice. None for what may be delimited text."""
    start = member.read()[:200].removeprefix(b"\xef\xbb\xbf")
    if member.name.lower().endswith((".pkl", ".pickle")):
        return _PICKLE
    return next((kind for pattern, kind in _BY_START.items() if re.match(pattern, start)), None)


def text_files(
    folder: Folder, preferred: Collection[str] = (), wanted: Collection[str] = ()
) -> dict[str, Member]:
    """The .txt files that `Folder.by_stem` chooses. Without any, the error says what there is."""
    files = folder.by_stem(".txt", preferred, wanted)
    # A pipe can be read only once, so only a file with a telling name is looked at beforehand.
    if folder.is_one_file and "." in (only := folder.members[0]).name:
        is_text = only.name.lower().endswith((".txt", ".csv"))
        if not is_text and (kind := looks_like(only)):
            raise DetbenchError(f"{only.where} is not delimited text. It looks like {kind}")
    if files:
        return files
    lack = f"{folder.where} holds no .txt files"
    for member in folder.members[:5]:
        if kind := looks_like(member):
            raise DetbenchError(f"{lack}. Its {member.name} looks like {kind}")
    others = first_few(member.name for member in folder.members)
    raise DetbenchError(f"{lack}, only {others}" if folder.members else lack)

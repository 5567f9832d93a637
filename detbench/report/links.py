"""Links from what a page names, in its tables and its sentences, to the list and the drawing."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlencode

from detbench.base.parallel import cached_property
from detbench.core.text import Cell, Parts, Sheet, bare, show
from detbench.report.browser import Browser
from detbench.report.judged import split_name

# The keys of a link, by the heading of the column that gives each.
_OF_AN_OBJECT = {"label row": "label", "result row": "result", "gt id": "id", "id": "id"}
_OF_AN_OBJECT |= {"track id": "track"}
_FRAMES, _MATRIX = ("frame", "first frame"), "true \\ predicted"
_OF_TRACKS = {"association": "switch", "detection": "errors", "localisation": "match"}
_NAME = r"[\w+-]+(?:\.[\w+-]+)*"


class Links:
    """The links into one browser. objects.js says what their keys mean."""

    def __init__(self, browser: Browser) -> None:
        self._browser, self._run = browser, browser.sides[-1]

    def to(self, **keys: object) -> str:
        given = {key: value for key, value in keys.items() if value not in (None, "")}
        return "#" + urlencode({"objects": self._browser.number, **given}, errors="replace")

    @cached_property
    def _sequences(self) -> set[str]:
        return {sequence for sequence, _ in self._browser.frames if sequence}

    @cached_property
    def _sequence_of(self) -> Mapping[str, str]:
        return {frame: sequence for sequence, frame in self._browser.frames}

    def frame(self, name: object, sequence: object = None, **keys: object) -> str:
        """The link to a frame, or "" if the page does not hold it."""
        drive, frame = split_name(name)
        within = str(
            sequence or drive or ("" if self._run.is_tracking else self._sequence_of.get(frame))
        )
        frame = frame.lstrip("0") or "0" if self._run.is_tracking else frame
        is_held = (within, frame) in self._browser.frames
        return self.to(sequence=within, frame=frame, **keys) if is_held else ""

    def metric(self, key: str) -> str:
        """The link to the errors behind a metric: in a comparison, those that are new."""
        whole, _, within = key.partition("@")
        name, *rest = map(unquote, whole.split("/"))
        keys = {"class": name if name in self._run.classes else None}
        keys["sequence"] = next((part for part in rest if part in self._sequences), None)
        keys["slice"] = unquote(within) if unquote(within) in self._run.slices else None
        return self.to(**keys, change="worse" if self._browser.sides[1:] else None)

    @cached_property
    def _named(self) -> re.Pattern[str]:
        classes, sequences = (
            "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
            for names in (self._run.classes, self._sequences)
        )
        return re.compile(
            rf"(?<![\w+-])(?:row (?P<label>\d+) of frame (?P<of>{_NAME})"
            rf"|(?P<true>{classes}) detected as (?P<predicted>{classes})"
            rf"|(?:(?P<id>-?\d+) (?:of|in) )?(?P<sequence>{sequences})"
            r"(?:,? (?:at )?frame (?P<at>\d+))?"
            rf"|(?P<word>frames? )?(?P<frame>{_NAME}))(?![\w+-])"
        )

    def _links_in(self, text: str) -> Iterator[tuple[re.Match[str], str]]:
        listing = -1  # where a list of frames would go on
        for match in self._named.finditer(text):
            if match["of"]:
                yield match, self.frame(match["of"], label=match["label"])
            elif match["true"]:
                yield match, self.to(true=match["true"], predicted=match["predicted"])
            elif match["sequence"]:
                keys = {"sequence": match["sequence"], "id": match["id"]}
                yield match, self.frame(match["at"], **keys) if match["at"] else self.to(**keys)
            # A short number is a frame only where the sentence says so.
            elif match["word"] or match.start() == listing or len(match["frame"]) > 5:
                listing = match.end() + len(", ")
                yield match, self.frame(match["frame"])

    def sentence(self, text: str) -> Parts:
        return _parts(text, self._links_in(text))

    def _of_row(self, row: Mapping[str, Cell]) -> str:
        """The link to the frame or the object that a table's row is about."""
        keys = {key: row[name] for name, key in _OF_AN_OBJECT.items() if name in row}
        if label := re.search(r"row (\d+)$", str(row.get("label", ""))):
            keys["label"] = label[1]
        if frame := next((name for name in _FRAMES if name in row), None):
            return self.frame(row[frame], row.get("sequence"), **keys)
        return (
            self.to(sequence=row["sequence"], **keys)
            if row.get("sequence") in self._sequences
            else ""
        )

    def _of_cause(self, row: Mapping[str, Cell], **keys: object) -> str:
        keys["class"] = row.get("class") if row.get("class") in self._run.classes else None
        if self._run.is_tracking:
            return self.to(**keys, outcome=_OF_TRACKS.get(str(row["cause"])))
        return self.to(**keys, cause=row["cause"], outcome="all")

    def cell(self, sheet: Sheet, cells: list[Cell], column: int) -> Parts:
        row = dict(zip(sheet.header, map(bare, cells), strict=False))
        heading, text, link = sheet.header[column], show(cells[column]), ""
        if heading == "finding":
            return self.sentence(text)
        if heading == "what happened":
            keys = {"sequence": row["sequence"], "id": row.get("id", row.get("gt id"))}
            frames = re.finditer(r"(?<= at )\d+", text)
            return _parts(text, ((match, self.frame(match[0], **keys)) for match in frames))
        if heading == "sequence":
            link = self.to(sequence=row[heading]) if row[heading] in self._sequences else ""
        elif heading in (*_FRAMES, *_OF_AN_OBJECT, "label"):
            link = self._of_row(row)
        elif heading == "cause":
            link = self._of_row(row) if "frame" in row else self._of_cause(row)
        elif "metres" in row and heading in self._run.causes and cells[column]:
            low, _, high = str(row["metres"]).removesuffix("+").partition("-")
            link = self._of_cause({**row, "cause": heading}, distance_from=low, distance_to=high)
        elif sheet.header[0] == _MATRIX and column and cells[column]:
            link = self.to(true=cells[0], predicted=heading)
        elif heading == "count" and "taken for" in row:
            link = self.to(true=row["true"], predicted=row["taken for"])
        elif heading == "metric" and {row.get("status"), row.get("beyond noise")} & {
            "FAIL",
            "worse",
        }:
            link = self.metric(str(row[heading]))
        return [(text, link)]


class EntryLinks(NamedTuple):
    """The links of a night's table, from each entry that failed to its new errors."""

    by_entry: Mapping[str, str]

    def cell(self, sheet: Sheet, cells: list[Cell], column: int) -> Parts:
        is_linked = sheet.header[column] in ("entry", "verdict")
        return [(show(cells[column]), self.by_entry.get(str(cells[0]), "") * is_linked)]


def _parts(text: str, links: Iterator[tuple[re.Match[str], str]]) -> Parts:
    parts, end = [], 0
    for match, link in links:
        if link:
            parts += [(text[end : match.start()], ""), (match[0], link)]
            end = match.end()
    return [*parts, (text[end:], "")]

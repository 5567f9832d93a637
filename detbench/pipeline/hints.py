"""Options spelt for the caller: as flags, as Python arguments or as the keys of a suite."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, get_origin

import msgspec

from detbench.base.notes import SWAP
from detbench.data.layout import Layout, stated
from detbench.formats.normalise import is_number
from detbench.pipeline.options import ADDITIVE, LAYOUT_FLAGS, Flag, Options

Changes = Mapping[str, Any]  # flat options, laid over the caller's
Route = Literal["command", "python", "suite"]
ROUTE: ContextVar[Route] = ContextVar("route", default="python")
_FLAG = re.compile(r"--([a-z][a-z-]*[a-z])(?: ('[^']*'|-?[\w.-]*\w))?")


@contextmanager
def called_from(route: Route) -> Iterator[None]:
    token = ROUTE.set(route)
    try:
        yield
    finally:
        ROUTE.reset(token)


def merged(first: Changes, second: Changes) -> Changes:
    """Two sets of changes as one. The second prevails, and renamings and columns add up."""
    sums = {name: {**first.get(name, {}), **second.get(name, {})} for name in ADDITIVE}
    return {**first, **second} | {name: entries for name, entries in sums.items() if entries}


def _value_in_text(flag: Flag, text: str) -> object:
    """The value that a message gives a flag, or an ellipsis if it leaves that to the reader."""
    if flag.kind is bool:
        return not flag.spelling
    if isinstance(flag.kind, tuple) and text in flag.kind:
        return text
    if flag.kind in (int, float) and is_number(text):
        return flag.kind(text)
    if get_origin(flag.kind) is dict and text.startswith("'"):
        return dict([text.strip("'").split("=", 1)])
    return ...


def _words(value: Any, commas: bool) -> list[str]:
    """A flag's value, once for each time that the flag is repeated."""
    if isinstance(value, Mapping):
        entries = [f"{old}={new}" for old, new in value.items()]
        return [",".join(entries)] if commas else entries
    return [",".join(value) if isinstance(value, list) else str(value)]


def _python(value: object) -> str:
    if isinstance(value, Layout):
        return _call("Layout", stated(value))
    if dataclasses.is_dataclass(value):
        fields = {name: item for name, item in vars(value).items() if item is not None}
        return _call(type(value).__name__, fields)
    return "..." if value is ... else repr(value)


def _call(kind: str, fields: Mapping[str, object]) -> str:
    return f"detbench.{kind}({', '.join(f'{name}={_python(v)}' for name, v in fields.items())})"


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(item)}' for key, item in value.items())} }}"
    return msgspec.json.encode(value).decode()


class Caller(NamedTuple):
    """The reader of the advice, and the options that they gave.

    entry, written: on a leaderboard, the name of the results that the advice is about, and the
        options that were given for them alone.
    """

    route: Route
    options: Options
    entry: str = ""
    written: Mapping[str, Any] = {}

    @property
    def swap(self) -> str:
        if self.route == "suite":
            return "exchange the data set's gt and the model's results"
        return "give the labels first and the results second"

    def instruction(self, cure: Mapping[str, Any]) -> str:
        """The words that tell the caller to apply these flat options."""
        steps = [self.swap] if SWAP in cure else []
        flags = self.options.flags()
        # A flag with a spelling of its own, such as --no-diagnose, is what turns its option off.
        dropped = [n for n, value in cure.items() if value is False and not flags[n].spelling]
        if dropped:
            names = [self._flag(name) if self.route == "command" else name for name in dropped]
            steps.append(f"leave out {' and '.join(names)}")
        if given := {n: value for n, value in cure.items() if n not in (SWAP, *dropped)}:
            if self.route == "suite":
                steps.append(f"set {self._keys(given)} in the suite's options")
            else:
                spelt = self._flags(given) if self.route == "command" else self._arguments(given)
                steps.append(f"pass {spelt}")
        return ", and ".join(steps)

    def _flag(self, name: str) -> str:
        return self.options.flags()[name].spelt(name)

    def _is_of_entry(self, name: str) -> bool:
        return bool(self.entry) and self.options.describes_results([name])

    def _flags(self, cure: Mapping[str, Any]) -> str:
        from shlex import join

        words = []
        for name, value in cure.items():
            for word in _words(value, self.options.flags()[name].commas):
                if self._is_of_entry(name):
                    words += ["--layout", f"{self.entry}:{self._flag(name)[2:]}={word}"]
                else:
                    words += (
                        [self._flag(name)] if isinstance(value, bool) else [self._flag(name), word]
                    )
        return join(words)

    def _arguments(self, cure: Mapping[str, Any]) -> str:
        """A cure as Python arguments. A `Layout` is spelt whole, since it replaces the caller's."""
        of_entry: Changes = {name: value for name, value in cure.items() if self._is_of_entry(name)}
        changed = self.options.changed({n: v for n, v in cure.items() if n not in of_entry})
        names = [self.options.home_of(name)[0] or name for name in cure if name not in of_entry]
        arguments = [f"{name}={_python(getattr(changed, name))}" for name in dict.fromkeys(names)]
        if of_entry:
            of_entry = merged(self.written, of_entry)
            is_layout = of_entry.keys() <= LAYOUT_FLAGS.keys()
            layout = _python(Layout(**of_entry) if is_layout else of_entry)
            arguments.append(f"layouts={{{self.entry!r}: {layout}}}")
        return ", ".join(arguments)

    def _keys(self, cure: Mapping[str, Any]) -> str:
        if "rename" in cure and self.options.layout:
            cure = {**cure, "rename": self.options.layout.rename | cure["rename"]}
        changed = self.options.changed({n: v for n, v in cure.items() if n.endswith("columns")})
        cure = {n: getattr(changed, n) if n.endswith("columns") else v for n, v in cure.items()}
        return ", ".join(f"{name} = {_toml(value)}" for name, value in cure.items())

    def translated(self, message: str) -> str:
        """A message that names flags, followed by the caller's own names for them."""
        flags = {flag.spelt(name): (name, flag) for name, flag in self.options.flags().items()}
        given: dict[str, object] = {}
        for match in _FLAG.finditer(message):
            if f"--{match[1]}" in flags:
                name, flag = flags[f"--{match[1]}"]
                given[name] = _value_in_text(flag, match[2] or "")
        if self.route == "command" or not given:
            return message
        if self.route == "suite":
            keys = [n if value is ... else f"{n} = {_toml(value)}" for n, value in given.items()]
            return f"{message.rstrip('.')}. In a suite's options: {', '.join(keys)}."
        holders: dict[tuple[str, str], dict[str, object]] = {}
        for name, value in given.items():
            holder, kind, field = self.options.home_of(name)
            holders.setdefault((holder, kind), {})[field] = value
        arguments = [
            f"{holder}={_call(kind, fields)}"
            if holder
            else ", ".join(n if v is ... else f"{n}={_python(v)}" for n, v in fields.items())
            for (holder, kind), fields in holders.items()
        ]
        return f"{message.rstrip('.')}. In Python: {', '.join(arguments)}."

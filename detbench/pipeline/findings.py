"""The handling of findings: settle what can be settled, and refuse what is in doubt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.notes import FINDINGS, SWAPPED, Advised, Cure, Finding, Note, Unscorable, kind_of
from detbench.core.run import Run
from detbench.pipeline.benchmark import AnyBenchmark
from detbench.pipeline.hints import Caller, Changes, merged
from detbench.pipeline.options import ADDITIVE

# Scores with some changes, on a sample if the flag is set.
Score = Callable[[Changes, bool], Run]

_MOST_CURES = 4  # in a row, each for a finding that the one before has uncovered
_LEAST_GAIN = 0.005
_RANKS = {code: rank for rank, code in enumerate(FINDINGS)}


class Refusal(DetbenchError):
    """An error whose message is complete, with any cures, so that no hint is added to it."""


class _Outcome(NamedTuple):
    """One scoring. Without a result, `notes` holds the finding that stopped it."""

    result: Run | None
    notes: Sequence[Note]
    changes: Changes
    settled: Sequence[tuple[Note, Cure]] = ()


class _Advice(NamedTuple):
    """A cure that was tried, with the cures and findings that followed on it."""

    effect: str
    changes: Changes
    uncovered: Sequence[Note] = ()


def _cures(note: Note) -> tuple[Cure, ...]:
    return note.cures if isinstance(note, Finding) else ()


def _refusals(outcome: _Outcome) -> list[Note]:
    if outcome.result is None:
        return list(outcome.notes)
    refused = [note for note in outcome.notes if kind_of(note).action == "refused"]
    return sorted(refused, key=lambda note: _RANKS[note.code])


def _fits(outcome: _Outcome) -> bool:
    return not _refusals(outcome) and "poor-fit" not in [note.code for note in outcome.notes]


def _gains(before: Run, after: Run, benchmark: AnyBenchmark) -> bool:
    """Whether any metric is clearly better."""
    metric_specs = benchmark.protocols[after.signature["protocol"]].metric_specs
    return any(
        (value - (before.metrics.get(key) or 0)) * metric_specs[key].direction > _LEAST_GAIN
        for key, value in after.metrics.items()
        if value is not None
    )


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The search for cures to the findings of one evaluation, and the outcome for its caller."""

    benchmark: AnyBenchmark
    score: Score
    caller: Caller

    def result(self) -> Run:
        """The result with its notes worded for the caller. Raises if it is refused."""
        as_is = self.caller.options.as_is
        outcome = self._attempt({}, False) if as_is else self._settled({}, False)
        advice: dict[str, list[_Advice]] = {}  # by message, which several codes may share
        harmless = set()
        for note in _refusals(outcome):
            if note.message in advice or note.message in harmless:
                continue
            tried = self._tried(note, outcome)
            if tried is None:
                harmless.add(note.message)
            elif as_is and outcome.result:
                advice[note.message] = tried
            else:
                raise Refusal(self._refusal(note, tried, outcome))
        assert outcome.result
        notes = [
            self._worded(note, f"{note.message} So detbench chose to {cure.effect}.")
            for note, cure in outcome.settled
        ]
        for note in outcome.notes:
            if note.message in harmless:
                message = f"{note.message} No figure of this protocol would gain by that."
                notes.append(Note("harmless-layout", message))
            else:
                notes.append(self._worded(note, note.message, advice.get(note.message, ())))
        settled = dict.fromkeys(cure.title for _, cure in outcome.settled if cure.title)
        titles = "".join(f"; {title}" for title in settled)
        if any(note.code == "common-frames" for note in notes):
            titles += "; only the common frames"
        sheets = [msgspec.structs.replace(s, title=s.title + titles) for s in outcome.result.sheets]
        return replace(outcome.result, notes=tuple(dict.fromkeys(notes)), sheets=tuple(sheets))

    def _attempt(self, changes: Changes, sampled: bool) -> _Outcome:
        try:
            result = self.score(changes, sampled)
        except Unscorable as error:
            return _Outcome(None, [error.finding], changes)
        return _Outcome(result, result.notes, changes)

    def _settled(self, changes: Changes, sampled: bool) -> _Outcome:
        """The outcome once every settled finding has had its cure."""
        outcome = self._attempt(changes, sampled)
        notes = [note for note in outcome.notes if kind_of(note).action == "settled"]
        for note in notes:
            if (cure := self._only_cure(note, changes)) and cure.options:
                cured = self._settled(merged(changes, cure.options), sampled)
                return cured._replace(settled=[(note, cure), *cured.settled])
        # A cure without options is one that the scoring has applied itself.
        applied = {note: cure for note in notes for cure in _cures(note) if not cure.options}
        rest = [note for note in outcome.notes if note not in applied]
        return outcome._replace(notes=rest, settled=list(applied.items()))

    def _only_cure(self, note: Note, changes: Changes) -> Cure | None:
        """The one cure that makes sense, if any. An option that was stated is never overridden."""
        states = self.caller.options.states
        cures = [c for c in _cures(note) if not any(n in changes or states(n) for n in c.options)]
        if len(cures) > 1:
            trials = {cure: self._trial(merged(changes, cure.options)) for cure in cures}
            scored = {cure: trial for cure, trial in trials.items() if trial and trial.result}
            cures = [cure for cure, trial in scored.items() if len(scored) == 1 or _fits(trial)]
        return cures[0] if len(cures) == 1 else None

    def _trial(self, changes: Changes) -> _Outcome | None:
        try:
            return self._settled(changes, True)
        except DetbenchError:
            return None

    def works_swapped(self) -> bool:
        """Whether input that cannot be read can be scored with its two sides exchanged."""
        trial = self._trial(SWAPPED.options)
        return trial is not None and _fits(trial)

    def _tried(self, note: Note, outcome: _Outcome, depth: int = 1) -> list[_Advice] | None:
        """The cures that lead to a score. None if another reading of the results gains nothing."""
        advice, gains = [], []
        for cure in _cures(note):
            changes = merged(outcome.changes, cure.options)
            trial = None if changes == outcome.changes else self._trial(changes)
            if trial is None or note.message in [later.message for later in trial.notes]:
                continue
            if outcome.result and trial.result and not _refusals(trial):
                is_reading = self.caller.options.describes_results(cure.options)
                before = self._trial(outcome.changes) if is_reading else None
                old = before and before.result
                gains.append(not old or _gains(old, trial.result, self.benchmark))
            rest = self._rest(trial, depth)
            # A later cure must not undo this one.
            decided = {*cure.options, *cure.decides} - set(ADDITIVE)
            if rest is not None and decided.isdisjoint(rest.changes):
                advice.append(
                    _Advice(cure.effect, merged(cure.options, rest.changes), rest.uncovered)
                )
        return None if gains and not any(gains) else advice

    def _rest(self, trial: _Outcome, depth: int) -> _Advice | None:
        """The further changes that a score takes after a cure, or None if no options will do."""
        for note in _refusals(trial):
            tried = self._tried(note, trial, depth + 1) if depth < _MOST_CURES else []
            if tried:
                return tried[0]._replace(uncovered=[note, *tried[0].uncovered])
            if tried is not None:
                return None
        return _Advice("", {})

    def _refusal(self, note: Note, advice: Sequence[_Advice], outcome: _Outcome) -> str:
        codes = ", ".join(dict.fromkeys(n.code for n in outcome.notes if n.message == note.message))
        entry = f"{self.caller.entry}: " if self.caller.entry else ""
        # What the sample has uncovered for one cure says nothing of another.
        uncovered = [later.message for later in advice[0].uncovered] if len(advice) == 1 else []
        causes = [note.message, *(f"Once that is mended: {message}" for message in uncovered)]
        if outcome.result:
            advice = [*advice, _Advice("score the files as they are", {"as_is": True})]
        steps = _steps(advice, self.caller)
        return " ".join([f"{entry}[{codes}]", *map(self._sentence, causes), *steps])

    def _sentence(self, message: str) -> str:
        text = self.caller.translated(message)
        return text if text.endswith((".", "?")) else f"{text}."

    def _worded(self, note: Note, text: str, advice: Sequence[_Advice] = ()) -> Note:
        if self.caller.options.as_is and kind_of(note).action == "settled" and _cures(note):
            # No official evaluator reads another format, so there is no way to score one as it is.
            way = (
                "So detbench chose to"
                if note.code == "format"
                else "Without --as-is, detbench would"
            )
            text += f" {way} {_cures(note)[0].effect}."
        plain = " ".join([text, *_steps(advice, self.caller._replace(route="command", entry=""))])
        message = " ".join([self.caller.translated(text), *_steps(advice, self.caller)])
        return Note(note.code, plain) if message == plain else Advised(note.code, message, plain)


def _steps(advice: Sequence[_Advice], caller: Caller) -> list[str]:
    return [f"To {cure.effect}, {caller.instruction(cure.changes)}." for cure in advice]

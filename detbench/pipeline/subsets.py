"""A finished tracking run, cut to some of its sequences."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import kind_of
from detbench.core.ledger import compute_metrics
from detbench.core.run import Run, TrackingMatches
from detbench.core.slices import slice_sheets
from detbench.core.tracking.ledger import TrackingLedger
from detbench.core.tracking.rules import TrackingRules
from detbench.pipeline.assemble import replayed
from detbench.pipeline.benchmark import AnyBenchmark


def sequences_of(run: Run) -> list[str]:
    if not isinstance(run.matches, TrackingMatches):
        return []
    return run.ledger.units.tolist() if run.ledger else [b.name for b in run.matches.sequences]


def _chosen(known: list[str], wanted: Iterable[str]) -> list[str]:
    """The sequences that some names or globs stand for. A number needs no leading zeros."""
    chosen = set()
    for pattern in map(str, wanted):
        exact = [name for name in known if name.lstrip("0") == pattern.lstrip("0")]
        if not (names := exact or [name for name in known if fnmatchcase(name, pattern)]):
            raise DetbenchError(f"the run has no sequence {pattern!r}; it has {first_few(known)}")
        chosen.update(names)
    if not chosen:
        raise DetbenchError("the list of sequences is empty")
    return sorted(chosen)


def _of_counts(run: Run, matches: TrackingMatches, rules: TrackingRules, names: list[str]) -> Run:
    """The run of these sequences, from the counts that it has for each."""
    ledgers = {}
    for part, ledger in matches.ledgers.items():
        assert isinstance(ledger, TrackingLedger)
        kept = np.isin(ledger.units, names)
        counts = {field: values[:, kept] for field, values in ledger.counts.items()}
        fields = {"units": ledger.units[kept], "frames": ledger.frames[kept], "table": None}
        ledgers[part] = replace(ledger, counts=counts, **fields)  # type: ignore[arg-type]
    outcomes, metrics = matches.outcomes, compute_metrics(ledgers)
    if outcomes is not None:
        is_kept = np.isin(outcomes["sequence"].astype(str), names)
        outcomes = {name: values[is_kept] for name, values in outcomes.items()}
    # The titles tell what was found out about the rules, which a saved ledger no longer knows.
    tables = zip(rules.sheets(ledgers[""], metrics, ""), run.sheets, strict=False)
    sheets = tuple(msgspec.structs.replace(new, title=old.title) for new, old in tables)
    matches = matches._replace(ledgers=ledgers, outcomes=outcomes)
    return replace(run, metrics=metrics, sheets=sheets, details={}, matches=matches)


def subset(run: Run, benchmark: AnyBenchmark | None, wanted: Iterable[str]) -> Run:
    """The run as if only these sequences had been scored. No file is read again."""
    matches, known = run.matches, sequences_of(run)
    if not (benchmark and known and isinstance(matches, TrackingMatches) and matches.rules):
        raise DetbenchError("only a tracker's result or saved run can be cut to some sequences")
    names, rules = _chosen(known, wanted), matches.rules
    batches = [batch for batch in matches.sequences if batch.name in names]
    if isinstance(rules, TrackingRules):
        cut = _of_counts(run, matches._replace(sequences=batches), rules, names)
    elif batches:
        # These rules choose their score thresholds from all sequences, so they must match again.
        cut = replayed(replace(run, details={}), rules, matches.slices, batches)
        whole = cut.ledger or rules.combine([rules.prepare(b).match(None) for b in batches])
        cut = replace(cut, sheets=tuple(rules.report(whole, cut.metrics).sheets))
        cut = replace(cut, plain_curves=whole.curves() if run.plain_curves else {})
    else:
        raise DetbenchError("under these rules that takes the boxes, which only --save keeps")
    digest = sum(benchmark.unit.digest(b.gt, b.name, benchmark.hashed) for b in batches)
    if not batches:
        digest = int(run.signature["ground_truth"], 16) + zlib.crc32(repr(names).encode())
    of_labels = {"sequences": len(names), "ground_truth": f"{digest % 2**64:016x}"}
    sliced = (
        slice_sheets(cut.ledgers, cut.metrics, [*cut.headline], rules.metric_specs)
        if cut.ledgers
        else []
    )
    words = f"; {len(names):,} of {len(known):,} sequences"
    return replace(
        cut,
        signature=run.signature | of_labels if names != known else run.signature,
        sheets=tuple(
            msgspec.structs.replace(s, title=s.title + words) for s in (*cut.sheets, *sliced)
        ),
        analyses=(),
        notes=tuple(note for note in run.notes if kind_of(note).topic == "input"),
    )

"""Checks that a run is whole enough to be judged. Results that are not must never pass."""

from urllib.parse import unquote

from detbench.base.errors import first_few
from detbench.base.notes import kind_of
from detbench.core.ledger import Metrics, Presence
from detbench.core.metrics import MetricSpecs
from detbench.core.run import Run
from detbench.regression.checks import Check, is_derived

# A rare class comes and goes by chance. It is rare below both this many boxes and this share.
_LEAST_BOXES, _LEAST_SHARE = 20, 0.01


def common_classes(sizes: dict[str, int]) -> list[str]:
    """The classes that are too common to come and go by chance."""
    least = max(1, min(_LEAST_BOXES, _LEAST_SHARE * sum(sizes.values())))
    return [name for name, size in sizes.items() if size >= least]


def _noted(run: Run | None, code: str) -> list[str]:
    return [note.message for note in run.notes if note.code == code] if run else []


def _is_empty(run: Run) -> bool:
    if not (ledger := run.totals):
        return bool(_noted(run, "empty-results")) or not run.metrics
    return not any(sizes.results for sizes in ledger.by_class().values())


def _silent(presence: dict[str, Presence]) -> list[str]:
    return [name for name, sizes in presence.items() if sizes.labels and not sizes.results]


def _silent_sequences(candidate: Run, baseline: Run | None) -> list[str]:
    """Faults of sequences without results, baseline or not: the tracker has likely crashed."""
    if not candidate.ledgers or (baseline and not baseline.ledgers):
        now, before = (_noted(run, "empty-sequence") for run in (candidate, baseline))
        return now if len(now) > len(before) else []
    known = _silent(baseline.ledgers[""].by_sequence()) if baseline else []
    names = [name for name in _silent(candidate.ledgers[""].by_sequence()) if name not in known]
    return [f"no results in {first_few(names)}, where there are labels"] if names else []


def _silent_classes(candidate: Run, baseline: Run) -> list[str]:
    now, before = candidate.totals, baseline.totals
    if now and before:
        common = common_classes({name: sizes.results for name, sizes in before.by_class().items()})
        names = [name for name in _silent(now.by_class()) if name in common]
    else:
        known = baseline.details.get("left_out", ())
        names = [unquote(n) for n in candidate.details.get("left_out", ()) if n not in known]
    return [f"no results for {first_few(names)}, which the baseline had"] if names else []


def faults(run: Run, baseline: Run | None = None) -> list[str]:
    """The reasons why this run cannot pass, or stand as a baseline."""
    if incomplete := [note.message for note in run.notes if kind_of(note).incomplete]:
        return incomplete
    if _is_empty(run):
        return ["the results hold no box that is scored"]
    return _silent_sequences(run, baseline) + (_silent_classes(run, baseline) if baseline else [])


def absent_keys(run: Run) -> list[str]:
    """The keys that the protocol leaves out because a labelled class has no usable result."""
    if ledger := run.totals:
        return ledger.absent_keys()
    endings = dict.fromkeys(key.partition("/")[2] for key in run.metrics)
    return [f"{name}/{end}" for name in run.details.get("left_out", ()) for end in endings]


def unless_void(check: Check, specs: MetricSpecs, before: Metrics, after: Metrics) -> Check:
    """The check, or an error if it judged a placeholder of either run against a real figure."""
    if (
        check.metric not in after
        or is_derived(check.metric)
        or not (other := specs[check.metric].void_with)
    ):
        return check
    whole, separator, within = check.metric.partition("@")
    first, _, middle = whole.rpartition("/")[0].partition("/")
    # A mean over the classes takes in the placeholder of any of them.
    pattern = f"{'*' if first == 'all' and before else first}/{middle}/{other}{separator}{within}"
    zeros = [{k for k in specs.matching(pattern, run) if run[k] == 0} for run in (before, after)]
    if not (differing := sorted(zeros[0] ^ zeros[1])):
        return check
    message = f"is partly or wholly a placeholder, because {first_few(differing)} is 0 in one run"
    return Check(check.rule, check.metric, "error", message)

"""What to tell a user of how MOTChallenge's rules met their files."""

from __future__ import annotations

from detbench.base.errors import count, some
from detbench.results.result import Note
from detbench.scoring.tracking.ledger import TrackingLedger
from detbench.scoring.tracking.rules import NO_LABELS


def listed(ledger: TrackingLedger, kind: str) -> list[str]:
    """The distinct "rules" that the sequences got, or the reasons for each "guess"."""
    parts = (name.partition("/") for name in ledger.tallies)
    return sorted(value for own, _, value in parts if own == kind and value)


def _on_classes(ledger: TrackingLedger) -> dict[str, object]:
    presence, tallies = ledger.by_class(), ledger.tallies
    strange = [name for name, each in presence.items() if each.results and not each.labels]
    idle = [name for name, each in presence.items() if not any(each)]
    has_labels = any(each.labels for each in presence.values())
    return {
        "no-labels": not has_labels
        and f"{NO_LABELS} For data with classes of its own, pass --multi-class or --benchmark "
        "MOT15.",
        "own-classes": has_labels
        and tallies["own_classes"]
        and f"{count(tallies['own_classes'], 'label')} flagged 1 are not of class 1, so MOT17's "
        "rules leave them out. If the class numbers are your own, pass --multi-class to "
        "score each class apart, or --benchmark MOT15 to score all as one.",
        "unknown-class": ledger.with_totals
        and has_labels
        and strange
        and f"No label is of the results' class {some(strange)}, which still enters the averages. "
        "Column 8 must hold the class (-1 is none); --rename OLD=NEW maps it.",
        "class-left-out": ledger.with_totals
        and idle
        and f"Class {some(idle)} has no scored label and no result, so it is not in the class "
        "mean.",
        "classes-ignored": tallies["several_classes"]
        and not (tallies["copied_labels"] or tallies["own_classes"])
        and "Column 8 of the results varies. If it holds classes, pass --multi-class.",
    }


def notes_on(ledger: TrackingLedger, title: str, distance: float) -> list[Note]:
    tallies, guesses = ledger.tallies, listed(ledger, "guess")
    why = f", guessed because {' or '.join(guesses)} (--benchmark overrides)" if guesses else ""
    messages = {
        "world-positions": tallies["by_distance"]
        and "The rows are matched by their world positions, taken for metres, within "
        f"{distance:g} m on the ground; --max-distance changes that. MOTP and LocA are "
        "similarities, not metres.",
        "ignored-regions": tallies["in_regions"]
        and f"{count(tallies['in_regions'], 'result')} in ignored regions (labels of class 0 with "
        "flag 0) are scored like any other, and most count as false. Pass --benchmark VisDrone to "
        "drop them.",
        "no-regions": "UAVDT" in title
        and not tallies["regions"]
        and "No <sequence>_gt_ignore.txt was found beside the labels, so no region is ignored.",
        "copied-labels": tallies["copied_labels"]
        and f"{count(tallies['copied_labels'], 'result')} copy label rows that are flagged 0 or "
        "are not pedestrians. Such labels are not scored, so these count as false positives; "
        "to test with the labels as results, leave those rows out.",
        "odd-flags": tallies["odd_flags"]
        and f"Column 7 is neither 0 nor 1 in {count(tallies['odd_flags'], 'label')}. It is cut to "
        "a whole number, as TrackEval does, and rows that give 0 are not scored.",
        "past-last-label": tallies["past_labels"]
        and f"{count(tallies['past_labels'], 'tracker box')} after the last labelled frame counted "
        "as false positives. Add a seqinfo.ini to state the length.",
        "val-half": 0 < tallies["first_half_only"] == tallies["with_results"]
        and "Every result ends half-way through its sequence. For the val_half split, pass "
        "--val-half.",
        **_on_classes(ledger),
        "rules": (
            f"{title}{why}. Preprocessing removed "
            f"{count(tallies['removed_results'], 'tracker box')} and "
            f"{count(tallies['removed_labels'], 'label')}; the JSON's rows say why."
        ),
    }
    return [Note(code, message) for code, message in messages.items() if isinstance(message, str)]

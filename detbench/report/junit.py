"""Checks as JUnit XML, which CI systems show as tests."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from detbench.core.text import printable

if TYPE_CHECKING:
    from detbench.regression.gates import Check


class Suite(NamedTuple):
    """A named list of checks. `story` is added to the text of each that did not pass."""

    name: str
    checks: Iterable[Check]
    story: Iterable[str] = ()


def junit(suites: Iterable[Suite], time: str, labels: Mapping[str, str]) -> bytes:
    """A test case for each check. A failure is a regression; an error could not be evaluated."""
    root = Element("testsuites", name="detbench", timestamp=time)
    for name, given, story in suites:
        checks = list(given)
        sizes = {
            "tests": len(checks),
            "failures": sum(check.status == "fail" for check in checks),
            "errors": sum(check.status == "error" for check in checks),
            "skipped": sum(check.status == "pass" and check.skipped for check in checks),
        }
        counts = {kind: str(size) for kind, size in sizes.items()}
        suite = SubElement(root, "testsuite", counts, name=printable(name), timestamp=time)
        properties = SubElement(suite, "properties")
        for key, value in labels.items():
            SubElement(properties, "property", name=printable(key), value=printable(value))
        for check in checks:
            label = printable(f"{check.metric} [{check.rule}]")
            case = SubElement(suite, "testcase", classname=printable(name), name=label)
            if check.status != "pass" or check.skipped:
                tag = {"fail": "failure", "error": "error", "pass": "skipped"}[check.status]
                # GitHub's reporters show the attribute, and GitLab the text.
                lines = [f"{check.metric}: {check.message}"]
                lines += [line for line in story if tag != "skipped" and check.message not in line]
                element = SubElement(case, tag, message=printable(check.message))
                element.text = "\n".join(map(printable, lines))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"

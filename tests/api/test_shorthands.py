"""The five `evaluate_*` functions restate their benchmarks' options, and must not drift."""

import dataclasses
import inspect

import pytest

import detbench
from detbench.benchmarks.registry import find


@pytest.mark.parametrize("name", ["kitti", "mot", "kitti-tracking", "coco", "voc"])
def test_a_shorthand_takes_its_benchmark_s_options_with_their_defaults(name):
    function = getattr(detbench, f"evaluate_{name.replace('-', '_')}")
    gt, results, *options = inspect.signature(function).parameters.values()
    assert (gt.name, results.name) == ("gt", "results")
    assert all(option.kind is option.KEYWORD_ONLY for option in options)
    declared = {field.name: field.default for field in dataclasses.fields(find(name).options)}
    declared |= {"gate": None} | ({} if find(name).unit.is_sequence else {"cutoff": None})
    assert {option.name: option.default for option in options} == declared

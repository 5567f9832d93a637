"""Every refusal's advice leads to the right number, taken word for word on each route."""

import re
import shlex
from pathlib import Path

import msgspec
import pytest
from mistakes import MADE
from support import close, codes, cures, refusal, run, scored, write

import detbench
from detbench.base.notes import FINDINGS
from detbench.benchmarks.registry import find

SWAP = "the labels first and the results second"


def flags_of(options):
    pairs = [(f"--{name.replace('_', '-')}", value) for name, value in options.items()]
    words = [[flag, *(value if isinstance(value, list) else [value])] for flag, value in pairs]
    return [word for own in words for word in own if word is not True]


def by_command(given, message=None):
    """Each route gives the refusal, or with its message the metrics after the first cure."""
    command = [given.benchmark, given.gt, given.results, *flags_of(given.options)]
    if message is None:
        return refusal(*command)
    if SWAP in message:
        command[1:3] = command[2:0:-1]
    else:
        command += shlex.split(cures(message)[0])
    return scored(*command)["metrics"]


def by_leaderboard(given, message=None):
    sides, flags = [given.gt, given.results], flags_of(given.options)
    if message is None:
        return refusal("leaderboard", given.benchmark, sides[0], f"ours={sides[1]}", *flags)
    if SWAP in message:
        sides.reverse()
    else:
        flags += shlex.split(cures(message)[0])
    board = scored("leaderboard", given.benchmark, sides[0], f"ours={sides[1]}", *flags)
    return board["ranking"][0]["metrics"]


def in_python(score):
    def route(given, message=None):
        sides, options = [given.gt, given.results], find(given.benchmark).options
        arguments = options.gathered(given.options)
        if message is None:
            with pytest.raises(detbench.DetbenchError) as refused:
                score(given.benchmark, *sides, **arguments)
            return str(refused.value)
        if SWAP in message:
            sides.reverse()
        else:
            arguments |= eval(f"dict({cures(message)[0]})", {"detbench": detbench})
        return score(given.benchmark, *sides, **arguments).metrics

    return route


def ranked(name, gt, results, **options):
    return detbench.leaderboard(name, gt, {"ours": results}, **options).results["ours"]


def by_suite(given, message=None):
    sides, options = [str(given.gt), str(given.results)], dict(given.options)
    if message and "exchange the data set's gt and the model's results" in message:
        sides.reverse()
    elif message:
        keys = re.search(r"set (.*?) in the suite's options", message)[1]
        options |= msgspec.toml.decode(f"options = {{ {keys} }}")["options"]
    suite = {
        "datasets": {"set": {"benchmark": given.benchmark, "gt": sides[0], "options": options}},
        "models": {"ours": {"results": {"set": sides[1]}}},
    }
    tables = [
        f"[{kind}.{name}]\n" + "".join(f"{key} = {inline(v)}\n" for key, v in table.items())
        for kind, own in suite.items()
        for name, table in own.items()
    ]
    (verdict,) = detbench.run_suite(
        write(Path("suite.toml"), "".join(tables)), first_run=True
    ).verdicts
    if message is None:
        assert verdict.status == "error"
        assert detbench.history_table("history.sqlite")["value"].to_pylist() == [None]
        return verdict.message
    assert verdict.status == "pass", verdict.message
    return verdict.comparison.runs[-1].metrics


def inline(value):
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{inline(k)} = {inline(v)}' for k, v in value.items())} }}"
    return msgspec.json.encode(value).decode()


ROUTES = {
    "command": by_command,
    "python": in_python(detbench.evaluate),
    "suite": by_suite,
    "leaderboard": by_leaderboard,
    "leaderboard in python": in_python(ranked),
}


def test_every_refused_code_has_its_mistake():
    made = {code for name in MADE for code in name.partition(":")[0].split(", ")}
    assert made == {code for code, kind in FINDINGS.items() if kind.action == "refused"}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", MADE)
@pytest.mark.slow
def test_the_advice_leads_to_the_number_that_was_meant(name, route, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    given, meant = MADE[name](tmp_path / "in")
    message = ROUTES[route](given)
    assert f"[{name.partition(':')[0]}]" in message
    if meant is None:
        assert set(re.findall(r"\bTo (.*?),", message)) <= {"score the files as they are"}
        return
    expected = scored(meant.benchmark, meant.gt, meant.results, *flags_of(meant.options))["metrics"]
    assert ROUTES[route](given, message) == close(expected, 1e-9)


@pytest.mark.parametrize("name", MADE)
def test_a_refusal_leaves_no_number_and_as_is_makes_it_a_note(name, tmp_path):
    (tmp_path / "in").mkdir()
    given = MADE[name](tmp_path / "in").given
    command = [given.benchmark, given.gt, given.results, *flags_of(given.options)]
    done = run(*command, "--save", tmp_path / "a.run", "--json", tmp_path / "a.json", status=2)
    assert not done.stdout and not list(tmp_path.glob("a.*"))
    if "--as-is" in done.stderr:
        assert name.partition(":")[0].split(", ")[0] in codes(scored(*command, "--as-is"))
    elif name != "image-size":
        # The official evaluator stops at such files too.
        assert refusal(*command, "--as-is") == done.stderr

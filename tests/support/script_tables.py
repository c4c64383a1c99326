"""Reads the tables of scripts in corpus/cases/scripts. See corpus/cases/README.md."""

import json

from sessions import TESTS

CASES = TESTS / "corpus/cases/scripts"


def entries(table):
    return json.loads((CASES / table).read_text())


def name(entry):
    """The test id of an entry."""
    words = entry["command"].partition("{dir}")[2].replace("--seed {seed}", "").strip()
    return (
        f"{words} [{entry.get('checks', 'default')}]{' on 2' * ('ranks' in entry)}{' gpu' * ('gpu' in entry)}".strip()
    )


def name_with_allow(entry):
    """The test id of an entry of tokens.json, where the same command runs with and without `allow`."""
    return f"{name(entry)} {entry.get('allow', '')}".strip()


def name_with_ranks(entry):
    """The test id of an entry of verdicts.json, where the same command runs on several numbers of ranks."""
    return f"{entry['ranks']}{entry['command'].partition('{seed}')[2]} {entry.get('checks', '')}"


def assert_verdicts(entry, found):
    """`found` has a status and a symptom for each check."""
    expected = {check: verdict.split(":") for check, verdict in entry["expect"].items()}
    assert {check: list(found[check][: len(verdict)]) for check, verdict in expected.items()} == expected

"""Ranks that run one model together take one share of the data between them."""

from collections.abc import Iterator
from itertools import combinations

from ..records.history import History
from ..records.options import Options
from .sharing import Groups


def groups(history: History, options: Options) -> Groups:
    """As `replicas` says, or else as a script's model shows."""
    ranks = len(history.streams)
    if "replicas" in options.given or not history.is_script:
        return options.groups(ranks)
    found = [{rank} for rank in range(ranks)]
    for linked in _links(history):
        found = [
            *(each for each in found if not each & linked),
            set().union(*(each for each in found if each & linked)),
        ]
    return sorted(map(sorted, found))


def _links(history: History) -> Iterator[frozenset[int]]:
    streams = history.streams
    for partners in (stream.facts.script.partners for stream in streams):
        yield from partners.stages
        averaging = partners.averaging | (partners.sharded - partners.sharing)
        for one, other in (pair for group in partners.sharing for pair in combinations(group, 2)):
            # Experts, for one, are spread over ranks that each have their own batches.
            has_the_same = list(streams[one].keys) == list(streams[other].keys)
            if has_the_same and not any({one, other} <= group for group in averaging):
                yield frozenset([one, other])

"""Groups the ranks that run one model together, such as the stages of a pipeline or a tensor-parallel group.

Such a group takes one share of the data, so the checks that compare shares look only at its first rank.
"""

from collections.abc import Iterator
from itertools import combinations

from ..records.history import History
from ..records.options import Options
from .sharing import Groups


def groups(history: History, options: Options) -> Groups:
    """Returns the groups that the `replicas` option gives. If it is not given, a script's model shows them."""
    ranks = len(history.streams)
    if "replicas" in options.given or not history.is_script:
        return options.groups(ranks)
    merged = [{rank} for rank in range(ranks)]
    for linked in _links(history):
        untouched = [group for group in merged if not group & linked]
        touched = [group for group in merged if group & linked]
        merged = [*untouched, set().union(*touched)]
    return sorted(map(sorted, merged))


def _links(history: History) -> Iterator[frozenset[int]]:
    """Yields sets of ranks that belong in one group. The sets may overlap."""
    streams = history.streams
    for stream in streams:
        partners = stream.facts.script.partners
        yield from partners.stages
        data_parallel = partners.averaging | (partners.sharded - partners.sharing)
        for sharing_a_layer in partners.sharing:
            for rank, other in combinations(sharing_a_layer, 2):
                # Sharing a layer is not enough: experts, for example, are spread over ranks with their own batches.
                same_batches = list(streams[rank].keys) == list(streams[other].keys)
                if same_batches and not any({rank, other} <= group for group in data_parallel):
                    yield frozenset([rank, other])

"""Finds the variable of the data pipeline that a checkpoint forgot.

It reads the pipeline's variables at the checkpoint in the uninterrupted run, and at the same place in the restart. Many
differ for harmless reasons: a counter for logging, a cache, or state that a library restores a little later. So a
variable is named only if the restart's data gets better when it is given its value from the uninterrupted run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..checks.batches import resume
from ..checks.runs.requests import Runs
from ..records.history import History
from ..records.options import Allow
from ..records.plan import Plan
from ..records.results import Cause, Result
from ..records.variables import LOOP, Address, Variable, VariableProbe
from ..records.words import clipped, count
from .thresholds import MOST_NAMED_VARIABLES, MOST_SINGLE_VARIABLES


class Difference(NamedTuple):
    """A variable that a restart has another value for, on one rank."""

    rank: int
    expected: Variable
    got: Variable
    is_restored_late: bool  # it is right once the restart's iterator has started


@dataclass(frozen=True)
class Suspect:
    """A variable of the source code, with each rank and worker in which it differs."""

    differences: Sequence[Difference]
    holds_another: bool  # it is a list or a dict, and another suspect lies inside it

    @property
    def variable(self) -> Variable:
        return self.differences[0].got

    @property
    def may_be_derived(self) -> bool:
        """True if it has as many items as before, but others. A permutation from an unsaved RNG looks like that."""
        _, expected, got, _ = self.differences[0]
        return expected.size is not None and expected.size == got.size and not got.shown

    @property
    def name(self) -> str:
        return clipped(self.variable.address.name, 120)

    @property
    def text(self) -> str:
        rank, expected, got, _ = self.differences[0]
        name = self.name
        if got.address.call >= 0:
            name = f"the local variable `{name}` of {got.address.function.rpartition(' ')[2]}"
        if site := got.site or expected.site:
            name += f" ({site})"
        if rank:
            name += f" on rank {rank}"
        after = "once the restart's iterator has started" if got.address.is_after_set_up else "after the restart"
        if expected.size is not None and got.size is not None and expected.size != got.size:
            return f"{name} held {count(expected.size, 'item')} at the checkpoint, and {got.size:,} {after}"
        if expected.shown and got.shown:
            return f"{name} was {expected.shown} at the checkpoint, and is {got.shown} {after}"
        return f"{name} has another state {after} than at the checkpoint"

    @property
    def advice(self) -> str:
        if self.variable.is_in_a_library:
            return f"the library does not restore `{self.name}`, so save it yourself, or turn that feature off"
        if self.variable.address.call >= 0:
            return f"keep `{self.name}` in an attribute, save it in the checkpoint, and restore it"
        if self.variable.address.is_after_set_up:
            return f"do not reset `{self.name}` when the iterator starts"
        if self.variable.address.part.startswith("worker"):
            return (
                f"save `{self.name}` in the dataset's state_dict, and restore it in its load_state_dict. "
                "StatefulDataLoader calls those in each worker"
            )
        return f"save `{self.name}` in the checkpoint, and restore it"


class Finding(NamedTuple):
    causes: Sequence[Cause] = ()
    is_the_whole_cause: bool = False  # setting them cures the restart, and they do not look computed from other state


def forgotten_variables(runs: Runs, failure: Result, allow: Allow) -> Finding:
    """Returns a cause for each variable that the restart in `failure` lacks."""
    plan = failure.plan
    if plan is None or plan.origin is None or plan.origin.torn or not failure.traces or not failure.starts:
        return Finding()
    restart = _Restart(runs, plan, runs.history_of(plan.first), failure.starts, allow)
    found = _search(restart.suspects(), restart)
    if not found:
        return Finding()
    is_cured = restart.is_cured_by(found)
    if is_cured:
        outcome = "the data is right"
    else:
        outcome = (
            f"the data is right for {count(restart.right_batches(found) - restart.right_batches([]), 'batch')} more"
        )
    values = "its old value" if len(found) == 1 else f"the old values of {len(found)} variables"
    named = [suspect for suspect in found if not suspect.variable.is_a_global_rng]
    # A set-up that refills a lost buffer moves other variables too. They were restored.
    named = [suspect for suspect in named if not suspect.variable.address.is_after_set_up] or named
    causes = [Cause(suspect.text, suspect.advice) for suspect in named[:MOST_NAMED_VARIABLES]]
    if causes:
        causes[-1] = causes[-1]._replace(text=f"{causes[-1].text}. When we put {values} back, {outcome}")
    return Finding(causes, is_cured and not all(suspect.may_be_derived for suspect in found))


def _search(suspects: Sequence[Suspect], restart: _Restart) -> list[Suspect]:
    """Returns the fewest suspects that cure the restart or, failing that, that help it most. There may be none."""
    singles = [[suspect] for suspect in suspects[:MOST_SINGLE_VARIABLES] if not suspect.variable.is_a_global_rng]
    if not singles:
        return []
    # A local variable that the loop assigns anyway is more likely to do harm, so it is only tried alone.
    together = [suspect for suspect in suspects if not suspect.variable.is_assigned_in_the_loop]
    innermost = [suspect for suspect in together if not suspect.holds_another]
    attempts = [attempt for attempt in (singles[0], innermost, together, *singles[1:]) if attempt]
    for attempt in attempts:
        if restart.is_cured_by(attempt):
            return _fewest(attempt, restart.is_cured_by)
    best = max(attempts, key=lambda attempt: (restart.right_batches(attempt), -len(attempt)))
    most = restart.right_batches(best)
    if most <= restart.right_batches([]):
        return []
    return _fewest(best, lambda attempt: restart.right_batches(attempt) >= most)


def _fewest(suspects: Sequence[Suspect], suffice: Callable[[Sequence[Suspect]], bool]) -> list[Suspect]:
    """Returns suspects that suffice, and of which none can be left out. All of them together do suffice.

    It leaves out ever smaller groups, the unlikeliest first. One value may be needed only because another is set, as
    when that keeps a library from restoring its state. So it goes on until nothing more can be left out.
    """
    kept = list(suspects)
    size = len(kept) // 2
    while size and len(kept) > 1:
        before = len(kept)
        for stop in range(len(kept), 0, -size):
            rest = kept[: max(0, stop - size)] + kept[stop:]
            if rest and suffice(rest):
                kept = rest
        if size > 1 or len(kept) == before:
            size //= 2
    return kept


class _Restart:
    """The restart that failed, with ways to run it again. Each method may raise `RunsNeeded`."""

    def __init__(self, runs: Runs, plan: Plan, reference: History, starts: tuple[int, ...], allow: Allow) -> None:
        self._runs, self._reference, self._starts, self._allow = runs, reference, starts, allow
        self._plan = replace(plan, saves=frozenset(), watch_state=False)
        self._uninterrupted = replace(plan.first, watch_state=False)
        if reference.is_script:  # it saves by itself, and we need no copy of that
            self._uninterrupted = replace(self._uninterrupted, saves=frozenset())
        at_the_checkpoint, at_the_start = VariableProbe(starts), VariableProbe((0,) * len(starts))
        runs.ask_for([_probed(self._uninterrupted, at_the_checkpoint), _probed(self._plan, at_the_start)])
        expected = runs.history_of(_probed(self._uninterrupted, self._placed(self._uninterrupted, at_the_checkpoint)))
        self._expected = [stream.facts.variables for stream in expected.streams]
        methods = frozenset(variable.address.function for variables in self._expected for variable in variables)
        self._probe = replace(self._placed(self._plan, at_the_start), methods=methods)

    def _placed(self, plan: Plan, probe: VariableProbe) -> VariableProbe:
        """Adds to a probe where each rank's DataLoader is as it hands over the batch."""
        streams = self._runs.history_of(_probed(plan, probe)).streams
        return replace(probe, places=tuple(stream.facts.loader_place for stream in streams))

    def suspects(self) -> list[Suspect]:
        """Returns the variables that differ and can be set, the likeliest cause first."""
        history = self._with([])
        if history.fault or self.is_cured_by([]):  # the failure comes and goes, so no cure would prove anything
            return []
        differences: list[Difference] = []
        for rank, (expected, stream) in enumerate(zip(self._expected, history.streams, strict=True)):
            differences += differing(rank, expected, stream.facts.variables)
        return likeliest_first(differences)

    def is_cured_by(self, suspects: Sequence[Suspect]) -> bool:
        return resume.continues(self._reference, self._starts, self._with(suspects), self._allow, "").status == "passed"

    def right_batches(self, suspects: Sequence[Suspect]) -> int:
        """Counts the batches of all ranks before their first wrong one."""
        history = self._with(suspects)
        wrong_from = resume.differing_ranks(self._reference, self._starts, history)
        return sum(wrong_from.get(rank, len(stream)) for rank, stream in enumerate(history.streams))

    def _with(self, suspects: Sequence[Suspect]) -> History:
        values = frozenset(
            (rank, got.address, expected.pickled)
            for suspect in suspects
            for rank, expected, got, _ in suspect.differences
            if expected.pickled
        )
        return self._runs.history_of(_probed(self._plan, replace(self._probe, values=values)))


def _probed(plan: Plan, variables: VariableProbe) -> Plan:
    return replace(plan, probe=replace(plan.probe, variables=variables))


def differing(rank: int, expected: Sequence[Variable], got: Sequence[Variable]) -> Iterator[Difference]:
    """Pairs the variables of one rank in the two runs, and yields the pairs that differ and can be set."""
    calls = _paired_calls(expected, got)
    by_address: dict[Address, Variable] = {}
    for variable in expected:
        address = variable.address
        if address.call < 0:
            by_address.setdefault(address, variable)
        elif _call_of(address) in calls:
            by_address.setdefault(address._replace(call=calls[_call_of(address)]), variable)
    digests = {variable.address: variable.digest for variable in got}
    first_read_in: dict[tuple[str, str], str] = {}
    for variable in got:
        address = variable.address
        before = by_address.get(address) or by_address.get(address._replace(is_after_set_up=False))
        if before is None:
            continue
        # Several methods may read one object. By the time of the later ones, the first has changed it.
        if address.call < 0:
            first_function = first_read_in.setdefault((address.part, address.name), address.function)
            if address.function != first_function:
                continue
        if before.digest != variable.digest and before.pickled:
            digest_after_set_up = digests.get(address._replace(is_after_set_up=True))
            yield Difference(rank, before, variable, is_restored_late=digest_after_set_up == before.digest)


class _Call(NamedTuple):
    """One generator of a function, in one part of a rank."""

    part: str
    function: str
    number: int  # `Address.call`


def _call_of(address: Address) -> _Call:
    return _Call(address.part, address.function, address.call)


def _paired_calls(expected: Sequence[Variable], got: Sequence[Variable]) -> dict[_Call, int]:
    """Pairs each suspended generator with the restart's generator of that function that has the most equal locals."""

    def locals_by_call(variables: Sequence[Variable]) -> dict[_Call, set[tuple[str, int]]]:
        calls = defaultdict[_Call, set[tuple[str, int]]](set)
        for variable in variables:
            if variable.address.call >= 0:
                calls[_call_of(variable.address)].add((variable.address.name, variable.digest))
        return calls

    unpaired = locals_by_call(got)
    pairs = {}
    for call, variables in locals_by_call(expected).items():
        candidates = [other for other in unpaired if other.part == call.part and other.function == call.function]
        equal_locals = {other: len(variables & unpaired[other]) for other in candidates}
        if equal_locals:
            partner = max(equal_locals, key=equal_locals.__getitem__)
            pairs[call] = partner.number
            del unpaired[partner]
    return pairs


def likeliest_first(differences: Iterable[Difference]) -> list[Suspect]:
    """Groups the differences by variable, and orders those for a search that may run out of budget."""
    groups = defaultdict[tuple[str, str], list[Difference]](list)
    for difference in differences:
        address = difference.got.address
        groups[address.function if address.call >= 0 else "", address.name].append(difference)
    suspects = []
    for (_, name), group in groups.items():
        holds_another = any(other.startswith((f"{name}[", f"{name}.")) for _, other in groups)
        suspects.append(Suspect(group, holds_another))

    def unlikeliness(suspect: Suspect) -> tuple[bool, ...]:
        variable = suspect.variable
        looks_new = variable.size == 0 or variable.shown in ("0", "None")
        return (
            variable.is_a_global_rng,
            all(difference.is_restored_late for difference in suspect.differences),
            variable.is_assigned_in_the_loop,
            variable.is_in_a_library,
            suspect.holds_another,
            variable.address.part == LOOP,
            not looks_new,
        )

    return sorted(suspects, key=unlikeliness)

"""Reads the variables of a data pipeline just before it makes a certain batch, and sets those that the plan names.

The uninterrupted run and a restart have to be read at the same place, although the restart's generators are new:

- Attributes are read as a DataLoader begins on the batch, in its sampler and in each worker. Outside a DataLoader they
  are read as one of the object's methods is first called.
- A suspended generator's local variables are read as it goes on.
- A new generator is read once it has set itself up and reaches its loop. So are the attributes that it has changed by
  then, since `__iter__` may restore state late, or reset it.

A trace function does the last two, because nothing else can set a local variable.
"""

from __future__ import annotations

import inspect
import multiprocessing
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FrameType
from typing import Any

from torch.utils.data import get_worker_info

from ....disk.journal import RunFolder
from ....patching.draws import GLOBAL
from ....patching.torch_internals import (
    around_each_fetch,
    around_each_next_index,
    fetcher_parts,
    latest_iterator,
    number_passes,
    pass_key_of,
    sampler_parts,
    without_modes,
)
from ....records.history import Facts
from ....records.variables import DATASET, LOOP, SAMPLER, Address, LoaderPlace, VariableProbe
from ....subject.libraries import is_installed
from ...identity import this_rank
from ..indices import IndexTracker, Provenance
from ..sites import file_of_code, is_ours
from . import bytecode
from .variables import Slot, assign, describe, is_an_object, slots_in

_MOST_METHODS = 16  # in which an object outside a DataLoader is read
_MOST_CALLS = 8  # generators of one function whose local variables are read

TraceFunction = Callable[[FrameType, str, Any], Any]


class VariableWatch:
    """Follows a rank to the batch that the probe names. The `Recorder` tells it of each batch."""

    def __init__(self, probe: VariableProbe, folder: RunFolder, facts: Facts, iterators_so_far: int = 0) -> None:
        self._probe, self._folder, self._facts = probe, folder, facts
        number_passes(iterators_so_far)
        self._tracker = IndexTracker()
        self._tracker.on_fetch = self._note_a_fetch
        self._last_fetch: Provenance | None = None
        self._reads = Counter[tuple[str, tuple[int, int]]]()  # by part and pass
        self._readers: dict[str, _Reader] = {}
        self._reader: _Reader | None = None  # of the part that is running
        if probe.places is None:
            return
        around_each_fetch(self._fetch)
        around_each_next_index(self._next_index)
        # A worker that is not forked unpickles this configuration, which starts a watch there.
        multiprocessing.current_process()._config["dataorder variables"] = self  # type: ignore[attr-defined]
        if not iterators_so_far and not probe.positions[0]:
            self._begin_in_the_loop()

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_a_worker, (self._probe, self._folder, this_rank.rank, latest_iterator())

    def note_a_batch(self, position: int, batch: Any, provenance: Provenance | None) -> None:
        wanted = self._probe.positions[this_rank.rank]
        if self._probe.places is None:
            source = provenance or self._tracker.provenance_of(batch) or self._last_fetch
            if position == wanted and source:
                self._facts.loader_place = LoaderPlace(source.loader_pass.key, source.number)
        elif position == wanted - 1:
            self._begin_in_the_loop()
        elif position == wanted and LOOP in self._readers:
            self._readers[LOOP].reads_objects = False

    def _note_a_fetch(self, provenance: Provenance, batch: Any) -> None:
        self._last_fetch = provenance

    def _begin_in_the_loop(self) -> None:
        self._reader = self._readers.setdefault(LOOP, _Reader(LOOP, self._probe, self._folder))
        sys.settrace(self._trace)

    def _fetch(self, fetcher: Any, indices: object, fetch: Callable[[], Any]) -> Any:
        worker = get_worker_info()
        if worker is None:
            return self._read(DATASET, fetcher, fetcher_parts(fetcher), fetch)
        part = f"worker {worker.id}"
        return self._read(part, fetcher, fetcher_parts(fetcher), fetch, worker.id, worker.num_workers)

    def _next_index(self, iterator: Any, next_index: Callable[[], Any]) -> Any:
        return self._read(SAMPLER, iterator, sampler_parts(iterator), next_index)

    def _read(
        self, part: str, owner: Any, roots: dict[str, Any], read: Callable[[], Any], turn: int = 0, turns: int = 1
    ) -> Any:
        """Wraps each read of a sampler or a dataset. This part makes every `turns`-th batch, from the batch `turn`."""
        assert self._probe.places is not None
        place = self._probe.places[this_rank.rank]
        key = pass_key_of(owner)
        number = turn + turns * self._reads[part, key]
        self._reads[part, key] += 1
        is_due = place is not None and key == place.pass_key and number >= place.number
        if is_due and part not in self._readers:
            self._readers[part] = _Reader(part, self._probe, self._folder)
            self._readers[part].read_roots({**roots, **GLOBAL})
            sys.settrace(self._trace)
        outer = self._reader
        self._reader = self._readers.get(part) if is_due else None
        try:
            return read()
        finally:
            self._reader = outer

    def _trace(self, frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        return self._reader.enter(frame) if self._reader else None


def _in_a_worker(probe: VariableProbe, folder: RunFolder, rank: int, iterators_so_far: int) -> VariableWatch:
    this_rank.rank = rank
    return VariableWatch(probe, folder, Facts(), iterators_so_far)


class _Reader:
    """Reads and sets the variables of one part of a rank, from the moment that it is made."""

    def __init__(self, part: str, probe: VariableProbe, folder: RunFolder) -> None:
        self._part, self._probe, self._folder = part, probe, folder
        self._values = {(rank, address): pickled for rank, address, pickled in probe.values}
        self.reads_objects = part == LOOP
        self.is_a_restart = probe.methods is not None
        self._names: dict[int, str] = {}  # of the objects that have been read, by id
        self._methods: set[str] = set()
        self._generators: dict[CodeType, list[FrameType]] = {}

    def read_roots(self, roots: dict[str, Any]) -> None:
        self.visit(slots_in((Slot(name, value) for name, value in roots.items()), self._names), "")

    def enter(self, frame: FrameType) -> TraceFunction | None:
        """Is called as any function begins and as any generator goes on. Returns a function to trace its lines."""
        code = frame.f_code
        is_a_generator = code.co_flags & inspect.CO_GENERATOR
        if not (is_a_generator or self.reads_objects) or code.co_name.startswith("<"):
            return None
        file = file_of_code(code, frame.f_globals)
        if is_ours(file) or file.startswith("<frozen") or (self._part == LOOP and is_installed(file)):
            return None
        function = f"{file}:{code.co_firstlineno} {code.co_name}"
        if self.reads_objects:
            self._read_the_owner(frame, function)
        if not is_a_generator:
            return None
        frames = self._generators.setdefault(code, [])
        if frame in frames or len(frames) == _MOST_CALLS:
            return None
        frames.append(frame)
        generator = _Generator(self, frame, file, function, call=len(frames) - 1)
        if not bytecode.is_starting(frame):
            generator.read_locals()
            return None
        return generator.trace_the_set_up()

    def _read_the_owner(self, frame: FrameType, function: str) -> None:
        if self._probe.methods is None:
            is_wanted = len(self._methods) < _MOST_METHODS
        else:
            is_wanted = function in self._probe.methods
        if is_wanted and function not in self._methods and (owner := self.owner_of(frame)):
            self._methods.add(function)
            names: dict[int, str] = {}
            self.visit(slots_in([owner], names), function)
            self._names = names | self._names

    def owner_of(self, frame: FrameType) -> Slot | None:
        """Returns the object that a method belongs to, or that a function gets first."""
        code = frame.f_code
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if not is_an_object(owner):
            return None
        return Slot(self._names.get(id(owner), type(owner).__name__), owner)

    def function_of_attributes(self, function: str) -> str:
        """Returns the `Address.function` under which the attributes of this function's owner were read."""
        return function if self._part == LOOP else ""

    def locals_in(self, roots: Iterable[Slot]) -> list[Slot]:
        """Returns local variables and what they hold. An object that was read already is given by its name."""
        roots = list(roots)
        known = [Slot(root.name, self._names[id(root.value)]) for root in roots if id(root.value) in self._names]
        return [*known, *slots_in(roots, dict(self._names))]

    def visit(
        self, slots: Iterable[Slot], function: str, call: int = -1, *, is_after_set_up: bool = False, late: bool = False
    ) -> None:
        """Records the slots or, in a run that sets variables, sets those that it has a value for."""
        variables = []
        with without_modes():
            for slot in list(slots):
                address = Address(self._part, function, call, slot.name, is_after_set_up)
                if not self._probe.values:
                    variables.append(describe(slot, address)._replace(is_assigned_in_the_loop=late))
                elif pickled := self._value_for(address) or self._value_for(address._replace(is_after_set_up=False)):
                    assign(slot, pickled)  # a set-up may overwrite what we had set before it
        self._folder.add_variables(this_rank.rank, variables)

    def _value_for(self, address: Address) -> bytes | None:
        return self._values.get((this_rank.rank, address))


class _Generator:
    """Reads one generator: at once if it was suspended, and otherwise when it reaches its loop."""

    def __init__(self, reader: _Reader, frame: FrameType, file: str, function: str, call: int) -> None:
        self._reader, self._frame, self._file, self._function, self._call = reader, frame, file, function, call
        self._read: set[str] = set()  # the local variables that have been read
        self._before_set_up: dict[str, int] = {}  # a digest of each attribute of its owner

    def trace_the_set_up(self) -> TraceFunction:
        self._before_set_up = {slot.name: digest for slot, digest in self._attributes()}
        return self._in_the_set_up

    def _in_the_set_up(self, frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        if event != "line" or frame.f_lineno not in bytecode.lines_that_yield(frame.f_code):
            return self._in_the_set_up
        changed = [slot for slot, digest in self._attributes() if self._before_set_up.get(slot.name) != digest]
        self._reader.visit(changed, self._reader.function_of_attributes(self._function), is_after_set_up=True)
        # In the uninterrupted run, a generator that starts after the checkpoint holds nothing from before it.
        if not self._reader.is_a_restart:
            return _untraced
        self.read_locals()
        return self._in_the_loop

    def _in_the_loop(self, frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        """Reads whole numbers as they are first assigned, such as the counter of `for lap in count()`."""
        if event == "line":
            self.read_locals(late=True)
        return _untraced if event == "return" else self._in_the_loop

    def read_locals(self, *, late: bool = False) -> None:
        variables = self._frame.f_locals  # reading this again would undo an assignment, before Python 3.13
        roots = []
        for name, value in variables.items():
            if name not in self._read and (not late or type(value) is int):
                site = bytecode.site_of_assignment(self._frame.f_code, self._file, name)
                roots.append(Slot(name, value, partial(variables.__setitem__, name), site, is_installed(self._file)))
        self._read.update(variables)
        if roots:
            self._reader.visit(self._reader.locals_in(roots), self._function, self._call, late=late)

    def _attributes(self) -> list[tuple[Slot, int]]:
        owner = self._reader.owner_of(self._frame)
        with without_modes():
            slots = slots_in([owner] if owner else [], {})
            return [(slot, describe(slot, Address("", "", 0, "")).digest) for slot in slots]


def _untraced(frame: FrameType, event: str, argument: object) -> TraceFunction:
    """Ends the tracing of a frame. Returning None would leave its trace function in place."""
    return _untraced

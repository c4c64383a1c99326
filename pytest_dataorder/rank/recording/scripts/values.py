"""Follows values from the data to the loss, outside the model's modules, to find labels, masks and the like.

A tensor is "computed" if it comes from parameters, and is "data" otherwise. Data that meets something computed is an
"operand". Every result carries its operands on, so those of the loss are the data that reached it.

Each use of an RNG gets a serial number, and a tensor's `draws` are the numbers of those that it depends on.

`BatchWatch` sends torch calls through `Values.follow`, so this is hot code.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import torch

from ....patching.draws import OF_TORCH, around_each_draw_of_numbers
from ....patching.patches import caller, patch
from ....patching.torch_internals import grad_fn_of, unwrapped, version_of, without_modes, without_transforms
from ..indices import IndexTracker, Provenance, WeakIdMap

_MOST_OPERANDS = 1024  # of one tensor; a running sum would gather those of every step
_NOISE = OF_TORCH | {"randperm", "random_"}
_DRAWS = _NOISE | {"dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "gumbel_softmax"}
_FROM_NUMBERS = ("tensor", "as_tensor", "asarray", "from_numpy", "new_tensor", "full", "full_like", "fill_")
_TO_NUMBERS = ("numpy", "tolist", "__array__")


@dataclass(eq=False)
class Operand:
    """Holds a data tensor that met a computed one, as labels do in a loss function."""

    name: str  # such as "target@train.py:80"
    tensor: torch.Tensor | None  # None once a backward pass has taken it
    value: torch.Tensor | None  # a copy, since the script may change it
    origin: Origin
    provenance: Provenance | None


class Origin(NamedTuple):
    """Says what a tensor's values depend on."""

    is_computed: bool = False
    draws: frozenset[int] = frozenset()  # a value from a source that we cannot see counts as a use of an RNG
    is_noise: bool = False  # it is nothing but random numbers
    operands: tuple[Operand, ...] = ()
    lacks_operands: bool = False  # it depends on more operands than we keep


_DATA, _COMPUTED = Origin(), Origin(is_computed=True)


class Values:
    """Keeps the `Origin` of each tensor. While `is_off` returns True, RNG use outside torch is not noted."""

    def __init__(self, tracker: IndexTracker, is_off: Callable[[], bool]) -> None:
        self._tracker = tracker
        self._is_off = is_off
        self._known = WeakIdMap[tuple[Origin, int]]()  # with the tensor's version at that time
        self._draws = count(1)
        # Random numbers from before this serial count as data, like a random table that was made at the start.
        self._step_began = 0
        # This step's last use of an RNG outside torch, or its last conversion of a result to Python or numpy.
        self._python_draws: frozenset[int] = frozenset()
        # Given to a tensor that is new to us, which may hold those numbers or come from inside a module.
        self._unseen_draws: frozenset[int] = frozenset()
        around_each_draw_of_numbers(self._draw_numbers)
        patch(torch, "from_numpy").around(self._from_numpy)

    def origin_of(self, tensor: torch.Tensor) -> Origin:
        """Returns a tensor's origin. A tensor that was changed in place without our seeing it counts as random."""
        origin, version = self._known.by_id.get(id(tensor), (None, None))
        if grad_fn_of(tensor) or isinstance(tensor, torch.nn.Parameter):
            return origin._replace(is_computed=True) if origin else _COMPUTED
        if origin is None:
            return self.note(tensor, Origin(draws=self._unseen_draws))
        if version != version_of(tensor):
            return self.note(tensor, origin._replace(draws=self._fresh_draw()))
        if origin.draws and min(origin.draws) < self._step_began:
            draws = frozenset(draw for draw in origin.draws if draw > self._step_began)
            return origin._replace(draws=draws, is_noise=origin.is_noise and bool(draws))
        return origin

    def is_known_as_computed(self, tensor: torch.Tensor) -> bool:
        """True if the tensor was seen to come from parameters. Unlike `origin_of`, this notes nothing about it."""
        origin, _ = self._known.by_id.get(id(tensor), (_DATA, None))
        return origin.is_computed

    def note(self, tensor: torch.Tensor, origin: Origin = _DATA) -> Origin:
        self._known.note(tensor, (origin, version_of(tensor)))
        return origin

    def as_computed(self, tensor: torch.Tensor | None) -> torch.Tensor | None:
        if tensor is not None:
            with without_modes():
                self.note(tensor, _COMPUTED)
        return tensor

    def note_a_draw(self, tensor: torch.Tensor) -> None:
        """Marks a tensor as holding values from a source that we cannot see."""
        self.note(tensor, self.origin_of(tensor)._replace(draws=self._fresh_draw()))

    def _fresh_draw(self) -> frozenset[int]:
        return frozenset([next(self._draws)])

    def end_the_step(self) -> None:
        """Makes all random numbers so far count as plain data from now on."""
        self._step_began = next(self._draws)
        self._python_draws = frozenset()
        self._unseen_draws = frozenset()

    def enter_a_model(self, inputs: Iterable[tuple[str, torch.Tensor]]) -> Origin:
        """Notes that a model is called with these inputs, and returns the origin of its outputs."""
        output_origin = self._combine(
            [(name, tensor, self.origin_of(tensor)) for name, tensor in inputs], is_computed=True
        )
        self._unseen_draws = self._fresh_draw()
        return output_origin

    def follow(self, call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        """Carries out one torch call, and notes the origin of its result."""
        given = [*enumerate(args), *kwargs.items()]
        with without_modes():  # a subclass may refuse our questions
            inputs = [(key, tensor, self.origin_of(tensor)) for key, value in given for tensor in _tensors(value)]
        result = call(function, args, kwargs)
        with without_modes():
            self._note_the_result(function, args, inputs, result)
        return result

    def _note_the_result(
        self, function: Any, args: tuple[Any, ...], inputs: list[tuple[Any, torch.Tensor, Origin]], result: Any
    ) -> None:
        name = getattr(function, "__name__", "")
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        outputs = _tensors(args[0] if is_in_place and args else result)
        if outputs:
            if inputs and all(origin is _COMPUTED for _, _, origin in inputs):
                origin = _COMPUTED
            else:
                named = [(_name(function, key), tensor, origin) for key, tensor, origin in inputs]
                origin = self._result_of(name, named, outputs[0])
            for tensor in outputs:
                self.note(tensor, origin)
        elif name in _TO_NUMBERS and inputs[0][1].numel() > 1 and (inputs[0][2].is_computed or inputs[0][2].draws):
            self._python_draws = self._unseen_draws = self._fresh_draw()  # a lone number is for the log

    def _result_of(self, name: str, inputs: Sequence[tuple[str, torch.Tensor, Origin]], output: torch.Tensor) -> Origin:
        """Returns the origin of the output of the torch function called `name`."""
        origins = [origin for _, _, origin in inputs]
        if name == "copy_" and origins[0].is_computed and not grad_fn_of(output):
            return _COMPUTED  # weights are being loaded. As operands, they would stay in memory twice more
        is_gradient = name == "__get__" and any(tensor.requires_grad for _, tensor, _ in inputs)
        if is_gradient or grad_fn_of(output) or any(origin.is_computed for origin in origins):
            return self._combine(inputs, is_computed=True)
        if name in _DRAWS:
            draws = self._fresh_draw()
        elif name in _FROM_NUMBERS:
            draws = self._python_draws
        else:
            draws = frozenset()
        if not draws and all(origin is _DATA for origin in origins):
            return _DATA
        draws = draws.union(*(origin.draws for origin in origins))
        # A few rows of a random table are a batch, so noise stays noise only at its full size.
        stays_noise = all(origin.is_noise and _has_as_many(tensor, output) for _, tensor, origin in inputs)
        is_noise = name in _NOISE or bool(draws and stays_noise)
        combined = self._combine(inputs, is_computed=False) if draws else _DATA
        return Origin(False, draws, is_noise, combined.operands, combined.lacks_operands)

    def _combine(self, inputs: Sequence[tuple[str, torch.Tensor, Origin]], *, is_computed: bool) -> Origin:
        """Returns an origin with the operands of all inputs, and makes operands of the inputs that are data.

        If the result is random and not computed, only a loader's data becomes an operand. Other data may be a whole
        table there.
        """
        operands = [operand for _, _, origin in inputs for operand in origin.operands if operand.tensor is not None]
        for name, tensor, origin in inputs:
            if origin.is_computed or not tensor.ndim or tensor.is_meta:
                continue
            provenance = self._tracker.provenance_of(tensor)
            if is_computed or (provenance and not origin.draws):
                operands.append(Operand(f"{name}@{_line()}", tensor, copy_of(tensor), origin, provenance))
        distinct = tuple(dict.fromkeys(operands))
        lacks_operands = len(distinct) > _MOST_OPERANDS or any(origin.lacks_operands for _, _, origin in inputs)
        return Origin(is_computed, operands=distinct[:_MOST_OPERANDS], lacks_operands=lacks_operands)

    def _draw_numbers(self, generator: object, draw: Callable[[], Any]) -> Any:
        if not self._is_off():
            self._python_draws = self._unseen_draws = self._fresh_draw()
        return draw()

    def _from_numpy(self, make: Callable[..., Any], array: Any) -> Any:
        """Wraps `torch.from_numpy`, which torch does not report to any mode."""
        tensor = make(array)
        if not self._is_off():
            with without_modes():
                self.note(tensor, Origin(draws=self._python_draws))
        return tensor


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    with without_transforms():
        return unwrapped(tensor).detach().clone()


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [item for item in value if isinstance(item, torch.Tensor)] if isinstance(value, list | tuple) else []


def _has_as_many(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    return tensor.numel() == other.numel()


@cache
def _name(function: Any, key: int | str) -> str:
    """Names an argument by its keyword or its parameter in `torch.nn.functional`, or else by the function."""
    if isinstance(key, str):
        return key
    is_functional = inspect.isfunction(function) and function.__module__ == "torch.nn.functional"
    names = list(inspect.signature(function).parameters) if is_functional else []
    if key < len(names):
        return names[key]
    return str(getattr(function, "__name__", "")).strip("_")


def _line() -> str:
    """Returns the innermost line outside torch and the plugin, such as "train.py:80"."""
    frame = caller()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("torch.", "pytest_dataorder.")):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"

"""Intercepts every call into torch, through a `TorchFunctionMode`."""

from functools import cache
from typing import Any

from torch.overrides import TorchFunctionMode

from .patches import Listeners
from .torch_internals import active_modes


def plainly(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes the call itself. This is the innermost link of the listeners' chain."""
    return function(*args, **kwargs)


class TorchCalls(TorchFunctionMode):
    """The mode that sends each torch call through the listeners, which all its instances share."""

    listeners = Listeners(plainly)

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return self.listeners.call(func, args, kwargs or {})


def is_above_torch() -> bool:
    """True if a torch call made now would reach the listeners. Inside another torch call it would not."""
    return any(isinstance(mode, TorchCalls) for mode in active_modes())


@cache
def torch_calls() -> Listeners:
    """Returns the listeners that are called with `(function, args, kwargs)` for each torch call.

    The mode is entered only on the first call of this function, since it slows every torch call down.
    """
    TorchCalls().__enter__()  # type: ignore[no-untyped-call]
    return TorchCalls.listeners

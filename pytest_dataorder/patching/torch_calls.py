"""Every call into torch. Listeners get its function, its arguments and its keywords."""

from functools import cache
from typing import Any

from torch.overrides import TorchFunctionMode

from .patches import Listeners
from .torch_internals import active_modes


def plainly(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


class TorchCalls(TorchFunctionMode):
    listeners = Listeners(plainly)

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return self.listeners.call(func, args, kwargs or {})


def is_above_torch() -> bool:
    """Whether a call into torch would be heard now. Inside of one, it is not."""
    return any(isinstance(mode, TorchCalls) for mode in active_modes())


@cache
def torch_calls() -> Listeners:
    """Only from the first time that someone asks, since it slows each call down."""
    TorchCalls().__enter__()  # type: ignore[no-untyped-call]
    return TorchCalls.listeners

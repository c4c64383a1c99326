"""Every call into torch. Listeners get its function, its arguments and its keywords."""

from functools import cache
from typing import Any

from torch.overrides import TorchFunctionMode

from .patches import Listeners


class TorchCalls(TorchFunctionMode):
    listeners = Listeners(lambda function, args, kwargs: function(*args, **kwargs))

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return self.listeners.call(func, args, kwargs or {})


@cache
def torch_calls() -> Listeners:
    """Only from the first time that someone asks, since it slows each call down."""
    TorchCalls().__enter__()  # type: ignore[no-untyped-call]
    return TorchCalls.listeners

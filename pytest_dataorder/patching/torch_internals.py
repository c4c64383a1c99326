"""Every use of torch's private names, so that a change in a new torch release has to be handled only here.

A *mode* is a `TorchFunctionMode`, by which torch_calls.py intercepts calls.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch.serialization
from torch._C._distributed_c10d import FileStore, HashStore, ProcessGroup
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import IterableDataset
from torch.utils.data._utils.fetch import _BaseDatasetFetcher, _IterableDatasetFetcher, _MapDatasetFetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .patches import after_import, patch

__all__ = ["FileStore", "HashStore"]

LoaderIterator = _BaseDataLoaderIter
FILE_WRITER = torch.serialization._open_zipfile_writer_file  # torch.save opens its file in C++, from this class
MODULE_TO = torch._C._nn._parse_to  # reads the arguments of Module.to
without_modes = torch._C.DisableTorchFunction  # a context manager within which no mode sees torch calls
without_transforms = torch._C._DisableFuncTorch  # a context manager that turns off the transforms of torch.func
# The methods of a ProcessGroup that communicate. Not every torch release has all of them.
COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "barrier", "monitored_barrier"),
    *("gather", "gather_into_tensor", "gather_single", "scatter"),
    *("allgather", "allgather_coalesced", "_allgather_base", "allgather_into_tensor_coalesced"),
    *("all_gather_single", "all_gather_single_coalesced"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_tensor_coalesced"),
    *("reduce_scatter_single", "reduce_scatter_single_coalesced"),
    *("alltoall", "alltoall_base", "all_to_all_single", "send", "recv", "recv_anysource"),
)
# The collectives that reduce, each with the index of its inputs among the arguments.
REDUCTIONS = {name: int("scatter" in name) for name in COLLECTIVES if "reduce" in name}
# These turn a device that the job names into its number. Each module has its own reference.
READERS_OF_A_DEVICE_INDEX = [
    (f"torch.{module}", "_get_device_index")
    for module in ("cuda", "cuda.memory", "cuda._utils", "accelerator", "accelerator.memory", "nn.parallel.distributed")
]
# These functions make tensors without any mode seeing the call.
PAST_THE_MODES = (
    (torch.Tensor, "_make_wrapper_subclass"),
    (torch._C.ScriptMethod, "__call__"),
    (torch._C.ScriptFunction, "__call__"),
)


def before_each_iterator(action: Callable[[Any], None]) -> None:
    """`action(loader)` runs as any DataLoader starts an iterator, before its workers do."""
    patch(LoaderIterator, "__init__").before(lambda iterator, loader: action(loader))


class LoaderPass:
    """The progress of one DataLoader iterator through one epoch."""

    def __init__(self, iterator: Any) -> None:
        self.dataset = iterator._dataset
        self.workers = iterator._num_workers
        self.key = pass_key_of(iterator)
        self.drops_last = iterator._drop_last if iterator._auto_collation else None
        # Batches can be matched to indices only for a map-style dataset, and only if they come in order.
        self.has_indices = not isinstance(self.dataset, IterableDataset) and getattr(iterator, "_in_order", True)
        self.pending: deque[Any] = deque()  # the indices of the batches that were requested, but not yet returned
        self.handed_over = 0  # the number of batches returned so far
        self.exhausted = False
        self.length: int | None = None
        with suppress(Exception):  # loaders have many ways to say that they do not know
            self.length = len(iterator) if self.has_indices else None


def after_each_hand_over(action: Callable[[], None]) -> None:
    """`action()` runs each time that any DataLoader returns a batch."""
    patch(LoaderIterator, "__next__").after(lambda iterator: action())


def after_each_batch(action: Callable[[LoaderPass, Any, Any], None]) -> None:
    """`action(loader_pass, indices, batch)` runs as a DataLoader returns a batch. Unknown indices are None."""
    _follow_passes().append(action)


@cache
def _follow_passes() -> list[Callable[[LoaderPass, Any, Any], None]]:
    """Patches DataLoader iterators, once, to keep a `LoaderPass`. Returns the list of actions to run for each batch."""
    actions: list[Callable[[LoaderPass, Any, Any], None]] = []

    def pass_of(iterator: Any) -> LoaderPass:
        if "_dataorder_pass" not in vars(iterator):
            iterator._dataorder_pass = LoaderPass(iterator)
        return iterator._dataorder_pass  # type: ignore[no-any-return]

    def note_indices(next_index: Any, iterator: Any) -> Any:
        indices = next_index(iterator)
        current = pass_of(iterator)
        if current.has_indices:
            current.pending.append(indices)
        return indices

    def hand_over(next_batch: Any, iterator: Any) -> Any:
        try:
            batch = next_batch(iterator)
        except StopIteration:
            pass_of(iterator).exhausted = True
            raise
        finally:  # a batch that raised is used up too
            current = pass_of(iterator)
            indices = current.pending.popleft() if current.pending else None
        current.handed_over += 1
        for action in actions:
            action(current, indices, batch)
        return batch

    patch(LoaderIterator, "_next_index").around(note_indices)
    patch(LoaderIterator, "__next__").around(hand_over)
    # With persistent workers, torch resets the same iterator for each epoch.
    patch(LoaderIterator, "_reset").before(lambda iterator, *_, **__: vars(iterator).pop("_dataorder_pass", None))
    return actions


def around_each_backward(wrapper: Callable[[Sequence[Any], Sequence[Any] | None, Callable[[], Any]], Any]) -> None:
    """Calls `wrapper(roots, inputs, run)` in place of each backward pass.

    `inputs` is None for a pass that fills in `.grad`. For `torch.autograd.grad`, it holds the tensors whose gradients
    are asked for.
    """

    def wrapped(run: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = None if kwargs["accumulate_grad"] else args[3]
        return wrapper(roots, inputs, lambda: run(roots, *args, **kwargs))

    patch(torch.autograd, "_engine_run_backward").around(wrapped)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the plain tensor inside the wrappers that transforms of torch.func, such as vmap, put around it."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def is_inside_backward() -> bool:
    """True during a backward pass, in whichever thread autograd runs it. A GPU has a thread of its own."""
    return torch._C._current_graph_task_id() != -1


def active_modes() -> list[Any]:
    return torch.overrides._get_current_function_mode_stack() if torch._C._is_torch_function_mode_enabled() else []  # type: ignore[no-untyped-call]


def around_each_default_device(call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
    """`call(function, args, kwargs)` makes each tensor whose device comes from `torch.set_default_device`."""
    from torch.utils._device import DeviceContext, _device_constructors

    def construct(real: Any, context: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _device_constructors() and (kwargs or {}).get("device") is None:
            return call(function, args, {**(kwargs or {}), "device": context.device})
        return real(context, function, types, args, kwargs)

    patch(DeviceContext, "__torch_function__").around(construct)


def storage_of(holder: Any) -> Any:
    """Returns the storage of a tensor or a typed storage, which is one object for all that share the memory.

    Returns None for a tensor that exposes no storage.
    """
    if not isinstance(holder, torch.Tensor):
        return getattr(holder, "_untyped_storage", holder)
    tensor = getattr(holder, "_local_tensor", holder)
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        inner = tensor._values() if tensor.is_sparse else unwrapped(tensor)
        return None if inner is tensor else storage_of(inner)


def draws_at_random(name: str) -> bool:
    """True if torch tags the ATen operator of this name as one that uses random numbers."""
    operator: Any = None if name.startswith("__") else getattr(torch.ops.aten, name, None)
    overloads = operator.overloads() if hasattr(operator, "overloads") else ()
    return any(torch.Tag.nondeterministic_seeded in getattr(operator, overload).tags for overload in overloads)


def active_autocast_dtype() -> torch.dtype | None:
    """The dtype of CUDA's autocast if that is on, else that of the CPU's if that is on, else None."""
    if hasattr(torch, "get_autocast_dtype"):
        on_cpu = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    else:
        on_cpu = torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return autocast_dtype() or on_cpu


def autocast_dtype() -> torch.dtype | None:
    """The dtype of CUDA's autocast, or None if it is off. `torch.get_autocast_dtype` came with torch 2.4."""
    if not torch.is_autocast_enabled():
        return None
    return torch.get_autocast_dtype("cuda") if hasattr(torch, "get_autocast_dtype") else torch.get_autocast_gpu_dtype()


def keep_dtensors_draws_on_the_cpu() -> None:
    """Stops DTensor from moving the RNG's state to the GPU. It does that inside a torch call, where no mode sees it."""
    tracker = "torch.distributed.tensor._random:OffsetBasedRNGTracker"
    patch(tracker, "_get_device_state").instead(lambda self: torch.cuda.get_rng_state())


def check_recomputing_without_modes() -> None:
    """Makes activation checkpointing see the same device for a saved tensor and its recomputed version.

    torch reads the first device inside a torch call, and the second outside. With a simulated GPU they would differ, so
    both are read with the modes off.
    """
    from torch.utils.checkpoint import _allowed_determinism_checks_to_fns as checks

    def describe(tensor: torch.Tensor, plain: Callable[..., Any] = checks["default"]) -> Any:
        with without_modes():
            return plain(tensor)

    checks["default"] = describe


def moved(args: Any, kwargs: Any, device: torch.device) -> Any:
    """Moves the arguments of a forward call to a device, as DistributedDataParallel does."""
    return torch.distributed.utils._to_kwargs(args, kwargs, device, False)


def import_the_compiler() -> None:
    import torch._dynamo  # noqa: F401


def turn_compiling_off() -> None:
    """Makes `torch.compile` run code eagerly, since compiled code hides its calls from us.

    `torch.compile` still wraps a model, so its state_dict has the same keys.
    """
    patch("torch._dynamo", "optimize").instead(lambda *args, **options: torch.compiler.disable)
    if hasattr(torch.compiler, "set_stance"):  # for code that a library compiled as the fork server imported it
        after_import("torch._dynamo", lambda dynamo: torch.compiler.set_stance("force_eager"))


def load_part_of_a_dcp(folder: Path, part: dict[str, Any]) -> dict[str, Any]:
    """Fills in some flat keys of a distributed checkpoint, in this rank alone, and returns them."""
    from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
    from torch.distributed.checkpoint.filesystem import FileSystemReader
    from torch.distributed.checkpoint.state_dict_loader import _load_state_dict

    _load_state_dict(part, FileSystemReader(folder), no_dist=True, planner=DefaultLoadPlanner())
    return part


def grad_fn_of(tensor: Any) -> Any:
    """Returns `tensor.grad_fn`, or None where there is none to get.

    An array has no such attribute. And torch raises for a view that was made and changed under `no_grad`.
    """
    try:
        return tensor.grad_fn
    except (AttributeError, RuntimeError):
        return None


def version_of(tensor: torch.Tensor) -> int:
    """The number of in-place changes to the tensor. An inference tensor has no such counter, and gives 0."""
    return 0 if tensor.is_inference() else tensor._version


def before_each_save(action: Callable[[str], None]) -> None:
    """`action(path)` runs as torch.save opens a file. That happens in C++, so there is no audit event for it."""
    patch(FILE_WRITER, "__init__").before(lambda writer, name, *_, **__: action(str(name)))


def before_each_collective(action: Callable[..., None]) -> None:
    """`action(name, group, *arguments)` runs before each collective, such as "allreduce"."""
    methods = [(ProcessGroup, name) for name in COLLECTIVES if hasattr(ProcessGroup, name)]
    for owner, name in (*methods, (torch.distributed, "_broadcast_coalesced")):
        patch(owner, name).before(partial(action, name))


def around_each_fetch(wrapper: Callable[[Any, Any, Callable[[], Any]], Any]) -> None:
    """Calls `wrapper(fetcher, indices, fetch)` in place of reading and collating a batch, in forked workers too."""
    for kind in (_MapDatasetFetcher, _IterableDatasetFetcher):
        patch(kind, "fetch").around(
            lambda fetch, fetcher, indices: wrapper(fetcher, indices, lambda: fetch(fetcher, indices))
        )


def fetcher_parts(fetcher: Any) -> dict[str, Any]:
    """The user's objects that a DataLoader's fetcher holds, by the names that messages use for them."""
    iterator = getattr(fetcher, "dataset_iter", None)
    return {"dataset": fetcher.dataset, "iter(dataset)": iterator, "collate_fn": fetcher.collate_fn}


def around_each_next_index(wrapper: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """Calls `wrapper(iterator, next_index)` in place of asking a DataLoader's sampler for the indices of a batch."""
    patch(LoaderIterator, "_next_index").around(lambda real, iterator: wrapper(iterator, lambda: real(iterator)))


def sampler_parts(iterator: Any) -> dict[str, Any]:
    """The samplers that a DataLoader's iterator reads, by the names that messages use for them."""
    outer = iterator._index_sampler
    if not iterator._auto_collation:
        return {"sampler": outer, "iter(sampler)": iterator._sampler_iter}
    inner = getattr(outer, "sampler", None)
    return {"sampler": inner, "batch_sampler": outer, "iter(batch_sampler)": iterator._sampler_iter}


_latest_pass = [0, 0]  # the number of the latest DataLoader iterator, and of the fetchers made since


def number_passes(iterators_so_far: int) -> None:
    """Gives each pass through a DataLoader a key that its iterator and its workers' fetchers agree on.

    The key is the number of the iterator, and that of the pass, since persistent workers keep one iterator.
    """
    _latest_pass[:] = iterators_so_far, 0

    def number_an_iterator(iterator: Any, loader: Any) -> None:
        _latest_pass[:] = _latest_pass[0] + 1, 0
        iterator._dataorder_key = tuple(_latest_pass)

    def count_a_pass(iterator: Any, loader: Any, first_iter: bool = False) -> None:
        number, passes = pass_key_of(iterator)
        iterator._dataorder_key = number, passes + (not first_iter)

    def number_a_fetcher(fetcher: Any, *args: Any, **kwargs: Any) -> None:
        fetcher._dataorder_key = tuple(_latest_pass)
        _latest_pass[1] += 1

    patch(LoaderIterator, "__init__").before(number_an_iterator)
    patch(LoaderIterator, "_reset").before(count_a_pass)
    patch(_BaseDatasetFetcher, "__init__").before(number_a_fetcher)


def latest_iterator() -> int:
    return _latest_pass[0]


def pass_key_of(iterator_or_fetcher: Any) -> tuple[int, int]:
    key: tuple[int, int] = vars(iterator_or_fetcher).get("_dataorder_key", (0, 0))
    return key


def turn_persistent_workers_off() -> None:
    """A DataLoader refuses to have this attribute set once it is built, so it is written past `__setattr__`."""
    before_each_iterator(lambda loader: vars(loader).update(persistent_workers=False))


def unsync_batch_norm() -> None:
    """Makes SyncBatchNorm act as a plain batch norm, since both it and DDP refuse to synchronize on CPUs."""
    patch(torch.nn.SyncBatchNorm, "forward").instead(torch.nn.BatchNorm1d.forward)
    patch(DistributedDataParallel, "_passing_sync_batchnorm_handle").instead(lambda *args: None)


def saved_buffers(model: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """The model's buffers that a state_dict holds, with their names. The others are only caches."""
    return [
        (f"{prefix}.{name}".lstrip("."), buffer)
        for prefix, module in model.named_modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in getattr(module, "_non_persistent_buffers_set", ())
    ]


def is_wrapper(tensor: torch.Tensor) -> bool:
    """True for a tensor subclass, such as DTensor, whose data lies in other tensors or nowhere."""
    kind = type(tensor)
    return (
        kind is not torch.Tensor
        and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        and not tensor.is_nested
    )

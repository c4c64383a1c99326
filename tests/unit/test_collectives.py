"""Holds our table of collectives against the installed torch, since new releases add and rename them."""

import re

from torch.distributed import ProcessGroup

from pytest_dataorder.patching.torch_internals import COLLECTIVES, REDUCTIONS

# These return a `Work` too. The first ends a series of collectives, and the second changes a group's members.
NO_COLLECTIVES = {"_end_coalescing", "reconfigure"}


def methods_that_return_work():
    """A collective returns a `Work`. pybind11 writes a method's signatures into its docstring."""
    docstrings = {name: getattr(ProcessGroup, name).__doc__ or "" for name in dir(ProcessGroup)}
    names = {name for name, docstring in docstrings.items() if re.search(r"-> \S*Work\b", docstring)}
    assert "allreduce" in names
    return names - NO_COLLECTIVES


def test_every_collective_of_this_torch_is_in_the_table():
    assert methods_that_return_work() - set(COLLECTIVES) == set()


def test_every_reduction_of_this_torch_is_in_the_table_with_the_index_of_its_inputs():
    expected = {}
    for name in methods_that_return_work():
        docstring = getattr(ProcessGroup, name).__doc__
        first_overload = re.search(rf"{name}\(self: [\w.]+, (.*)", docstring)[1]
        if re.search(r"opts: [\w.]*[rR]educe\w*Options", first_overload):
            expected[name] = 1 if first_overload.startswith("output") else 0
    assert {name: index for name, index in REDUCTIONS.items() if hasattr(ProcessGroup, name)} == expected

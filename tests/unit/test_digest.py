import collections
import dataclasses
import datetime
import enum
import threading
from pathlib import Path

import numpy
import pandas
import pyarrow
import pytest
import torch
from PIL import Image

from pytest_dataorder.errors import UsageError
from pytest_dataorder.rank.recording.digest import digest_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@dataclasses.dataclass
class Record:
    x: object


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


Pair = collections.namedtuple("Pair", "x y")
Colour = enum.Enum("Colour", {"RED": 1, "BLUE": 2})


def grid(n):
    return torch.arange(12.0).reshape(3, 4) * n


MAKERS = {
    **{
        str(dtype): lambda n, dtype=dtype: grid(n).to(dtype)
        for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.int8, torch.complex64)
    },
    "bool": lambda n: grid(n) > 5,
    "scalar tensor": lambda n: torch.tensor(n, dtype=torch.bfloat16),
    "nan": lambda n: torch.tensor([float("nan"), n]),
    "requires grad": lambda n: grid(n).requires_grad_(),
    "conjugate": lambda n: (grid(n) * 1j).conj(),
    "coo": lambda n: grid(n).to_sparse(),
    "csr": lambda n: grid(n).to_sparse_csr(),
    "nested": lambda n: torch.nested.nested_tensor([torch.ones(n), torch.ones(3 - n)]),
    "jagged": lambda n: torch.nested.nested_tensor([torch.ones(n), torch.ones(3 - n)], layout=torch.jagged),
    "empty": lambda n: torch.empty(0, n),
    "far index": lambda n: torch.cat([torch.zeros(100_000), torch.tensor([n])]),
    "array": lambda n: grid(n).numpy(),
    "numpy scalar": lambda n: numpy.float32(n),
    "object array": lambda n: numpy.array([[n], "text" * 100, None], dtype=object),
    "string array": lambda n: numpy.array(["a", str(n)]),
    "pointer strings": lambda n: numpy.array([str(n) * 99], dtype="T"),
    "dates": lambda n: numpy.array([n], dtype="datetime64[D]"),
    "padded records": lambda n: numpy.array([(1, n)], dtype=numpy.dtype("i1, f8", align=True)),
    "long double": lambda n: numpy.array([n], dtype=numpy.longdouble),
    "masked": lambda n: numpy.ma.array([1, 2], mask=[n == 1, False]),
    "user dict": lambda n: collections.UserDict(x=grid(n)),
    "keys": lambda n: {n: 0, "a": 0, (1, 2): 0},
    "samples": lambda n: [{"x": grid(1)} for _ in range(20)] + [{"x": grid(n)}],
    "many fields": lambda n: {f"f{index}": n if index == 99 else 0 for index in range(100)},
    "ragged lists": lambda n: [[0] * n, [0] * (3 - n)],
    "named tuple": lambda n: Pair(0, n),
    "deque": lambda n: collections.deque([n]),
    "set": lambda n: {"a", "b", n},
    "dataclass": lambda n: Record(grid(n)),
    "slots": Slotted,
    "enum": Colour,
    "text": lambda n: f"\ud800 {n}",
    "bytes": lambda n: bytearray([n]),
    "huge int": lambda n: n << 20_000,
    "float nan": lambda n: [float("nan"), n],
    "path": lambda n: Path(str(n)),
    "date": lambda n: datetime.date(2000, 1, n),
    "image": lambda n: Image.new("RGB", (2, 2), (n, 0, 0)),
    "image size": lambda n: Image.new("L", (n, 2 // n)),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_equal_contents_have_one_digest_and_other_contents_another(make):
    first, second = make(1), make(1)
    assert digest_of(first)[0] == digest_of(second)[0] != digest_of(make(2))[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (grid(1).T, grid(1).T.contiguous()),
        (grid(1).bfloat16()[:, 1], grid(1).bfloat16()[:, 1].clone()),
        (torch.ones(1).expand(3), torch.ones(3)),
        (numpy.asfortranarray(grid(1).numpy()), grid(1).numpy()),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (torch.sparse_coo_tensor([[1, 0]], [2, 1]), torch.sparse_coo_tensor([[0, 1]], [1, 2])),
        (numpy.ma.array([1, 2], mask=[1, 0]), numpy.ma.array([9, 2], mask=[1, 0])),
    ],
)
def test_layout_and_key_order_do_not_count(one, other):
    assert digest_of(one)[0] == digest_of(other)[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (torch.zeros(2, 3), torch.zeros(3, 2)),
        (torch.zeros(2, dtype=torch.int32), torch.zeros(2)),
        (torch.zeros(2, dtype=torch.bfloat16), torch.zeros(2, dtype=torch.float16)),
        (["ab", "c"], ["a", "bc"]),
        ({"a": 1, "b": 2}, {"a": 2, "b": 1}),
        (1, 1.0),
        (1, True),
        ("a", b"a"),
    ],
)
def test_shape_dtype_and_structure_count(one, other):
    assert digest_of(one)[0] != digest_of(other)[0]


def cyclic():
    batch = []
    batch.append(batch)
    return batch


def deep():
    batch = []
    for _ in range(10_000):
        batch = [batch]
    return batch


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (object, "no contents"),
        (threading.Lock, "no contents"),
        (lambda: lambda: 0, "no contents"),
        (lambda: iter([1]), "no contents"),
        (lambda: torch.empty(1, device="meta"), "meta device"),
        (cyclic, "cyclic"),
        (deep, "100 levels deep"),
    ],
)
def test_what_cannot_be_compared_is_an_error_that_names_the_field(make, reason):
    with pytest.raises(UsageError, match=rf"field `meta\.x.*{reason}"):
        digest_of({"id": 1, "meta": Record(make())})


class Tagged(torch.Tensor):
    pass


def tagged(n):
    tensor = torch.ones(2).as_subclass(Tagged)
    tensor.size_of_canvas = n
    return tensor


class Wrapper(torch.Tensor):
    def __new__(cls, n):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, (2,))
        wrapper.inner = torch.full((2,), n)
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


def nanoseconds(n):
    return pyarrow.array([n], pyarrow.time64("ns"))


FINER = {
    "attribute": tagged,
    "pandas Int64": lambda n: pandas.DataFrame({"id": pandas.array([2**60 + n, None], "Int64")}),
    "columns of one name": lambda n: pyarrow.table([[n], [0]], names=["x", "x"]),
}
EXOTIC = {
    **FINER,
    "masked tensor": lambda n: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, n == 1])),
    "wrapper": Wrapper,
    "float4": lambda n: torch.tensor([n], dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    "nanoseconds": nanoseconds,
    "nanoseconds in a table": lambda n: pyarrow.table({"at": nanoseconds(n)}),
    "a column beside nanoseconds": lambda n: pyarrow.table({"at": nanoseconds(1), "id": [n]}),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
@pytest.mark.parametrize("make", EXOTIC.values(), ids=EXOTIC)
def test_exotic_contents_count(make):
    first, second, other = (digest_of({"x": make(n)}, watch=lambda *leaf: None) for n in (1, 1, 2))
    assert first.whole == second.whole != other.whole
    assert repr(first.fields) == repr(second.fields)


@pytest.mark.parametrize("make", FINER.values(), ids=FINER)
def test_lock_format_1_does_not_cover_the_finer_points(make):
    assert digest_of(make(1)).locked == digest_of(make(2)).locked

"""Does to tensors what real scripts do outside their models, before training and with each batch. Prints errors."""

import copy
import pickle
import traceback
import warnings

import numpy
import torch
from torch import nn
from torch.nn import functional, init
from torch.nn.utils import parametrizations, prune, rnn
from torch.utils.data import DataLoader

warnings.simplefilter("ignore")
torch.manual_seed(0)
model = nn.Linear(4, 4)


def in_inference_mode(x):
    with torch.inference_mode():
        y = model(x).add_(1)
        y[0] = 0
    return y.sum() + x


def a_view_changed_without_gradients(x):
    with torch.no_grad():
        row = nn.Linear(4, 4).weight[0]
        row.copy_(x[0]).mul_(2)
        return model(row), row.tolist(), torch.stack([row, x[0]])


def swapped(x):
    first, second = x.clone(), x + 1
    torch.utils.swap_tensors(first, second)


def on_the_meta_device(x):
    with torch.device("meta"):
        layers = nn.Sequential(nn.Embedding(4, 4, padding_idx=0), nn.LayerNorm(4))
    layers.to_empty(device="cpu").load_state_dict(copy.deepcopy(layers.state_dict()), assign=True)


def moving_average(x):
    average = torch.optim.swa_utils.AveragedModel(model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn())
    average.update_parameters(model)
    average.update_parameters(model)


ODDITIES = [
    *(in_inference_mode, a_view_changed_without_gradients, swapped, on_the_meta_device, moving_average),
    lambda x: nn.Embedding(4, 4, padding_idx=0),
    lambda x: nn.EmbeddingBag(4, 4, padding_idx=1, sparse=True),
    lambda x: [each(nn.Linear(4, 4).weight) for each in (init.orthogonal_, init.trunc_normal_, init.eye_)],
    lambda x: (init.dirac_(nn.Conv1d(2, 2, 1).weight), init.sparse_(nn.Linear(4, 4).weight, 0.5)),
    lambda x: [wrap(nn.Linear(4, 4)).weight for wrap in (parametrizations.weight_norm, parametrizations.spectral_norm)],
    lambda x: prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5),
    lambda x: nn.LazyLinear(2).double().float()(x),
    lambda x: (nn.LazyBatchNorm1d().state_dict(), copy.deepcopy(nn.LazyLinear(2))),
    lambda x: rnn.pad_packed_sequence(nn.LSTM(4, 2)(rnn.pack_sequence([x, x[:1]]))[0]),
    lambda x: nn.Transformer(4, 2, 1, 1, 4, batch_first=True).eval()(x[None], x[None]),
    lambda x: (x.to_sparse() @ model.weight, x.to_sparse_csr() @ model.weight, x.to_sparse().coalesce().values()),
    lambda x: torch.nested.nested_tensor([x, x[:1]]).to_padded_tensor(0),
    lambda x: functional.linear(torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged), model.weight).values(),
    lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize() * model.bias,
    lambda x: (torch.fft.rfft(x).conj() * model.bias[0], torch.view_as_complex(x.view(-1, 2)).imag),
    lambda x: (torch.vmap(model)(x), torch.func.jacrev(model)(x[0]), torch.func.jvp(model, (x,), (x,))),
    lambda x: (torch.jit.trace(model, x)(x), pickle.loads(pickle.dumps(x)), x.clone().share_memory_()),
    lambda x: (x.clone().resize_(0), x.new_empty(0).set_(x), x[:0] * model.bias, x.sum()[None], x.clone().squeeze_()),
    lambda x: (numpy.asarray(x), torch.from_dlpack(x), torch.frombuffer(bytearray(4), dtype=torch.uint8), f"{x[0, 0]}"),
    lambda x: torch.distributions.Normal(model(x), 1).rsample().masked_select(x > 0).unique(return_counts=True),
    lambda x: (
        torch.add(x, x, out=torch.empty(0)),
        torch.max(x, 0),
        x.unbind(),
        torch.einsum("ij,kj", x, model.weight),
    ),
    lambda x: torch.masked.masked_tensor(x, x > 0).sum(),
    lambda x: nn.utils.vector_to_parameters(torch.cat([x[0], x[1]])[:5], nn.Linear(4, 1).parameters()),
]


def do_them_all(x):
    errors = []
    for oddity in ODDITIES:
        try:
            oddity(x)
        except Exception:
            errors.append(traceback.format_exc())
    print(*errors, sep="\n")
    assert not errors, f"{len(errors)} failed"


do_them_all(torch.randn(2, 4))
for batch in DataLoader(torch.randn(6, 4), 2):
    do_them_all(batch)
    model(batch).sum().backward()

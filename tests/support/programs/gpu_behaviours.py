"""What a GPU does, by torch's docs and source. Each function holds on the simulated GPU, and is to hold on a real one.

`python gpu_behaviours.py [simulated]` prints, as JSON, the error of each.
"""

import copy
import io
import json
import pickle
import sys
import tempfile
import threading
import traceback

import torch
import torch.distributed as dist
from pytest import raises
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

BEHAVIOURS = {}


def behaviour(function):
    BEHAVIOURS[function.__name__] = function


def saved_and_loaded(value, **how):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **how)


def states():
    return torch.get_rng_state().tolist(), torch.cuda.get_rng_state().tolist()


def generators_moved_by(call):
    before = states()
    call()
    return [name for name, old, new in zip(("cpu", "gpu"), before, states(), strict=True) if old != new]


@behaviour
def a_tensor_remembers_its_device():
    cpu = torch.ones(4)
    gpu = cpu.cuda()
    on_gpu = [cpu.to(0), cpu.to("cuda", torch.half), cpu.to(gpu), cpu.type_as(gpu), gpu[1:], gpu.data, gpu.new_zeros(2)]
    on_gpu += [gpu + 1, torch.stack([gpu, gpu]), nn.Parameter(gpu), copy.deepcopy(gpu), gpu.max(0).values]
    on_gpu += [torch.as_tensor(cpu.numpy(), device="cuda"), torch.cuda.FloatTensor(2), cpu.type(torch.cuda.LongTensor)]
    on_gpu += [gpu.to_sparse(), torch.zeros(2, device=0), *torch._foreach_add([gpu], 1), cpu.pin_memory().cuda(0)]
    assert [(str(each.device), each.is_cuda, each.get_device()) for each in on_gpu] == [("cuda:0", True, 0)] * 19
    on_cpu = [cpu, gpu.cpu(), gpu.to("cpu"), gpu.to(cpu), torch.ones_like(gpu, device="cpu"), cpu.copy_(gpu)]
    on_cpu += [cpu.view_as(gpu), gpu.type(torch.FloatTensor), torch.tensor(gpu.tolist())]
    assert [each.device.type for each in on_cpu] == ["cpu"] * 9
    assert (gpu.type(), isinstance(gpu, torch.cuda.FloatTensor)) == ("torch.cuda.FloatTensor", True)


@behaviour
def a_move_copies_unless_it_is_there_already():
    gpu = torch.ones(4, device="cuda")
    cpu = gpu.cpu()
    gpu.zero_()
    assert (cpu.sum(), gpu.cuda() is gpu, gpu.to(gpu.device) is gpu, cpu.cpu() is cpu) == (4, True, True, True)


@behaviour
def a_model_takes_its_gradients_and_optimizer_along():
    for how in ({}, {"fused": True}, {"foreach": False}, {"capturable": True}):
        model = nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4)).cuda()
        loss = model(torch.randn(3, 2, device="cuda")).square().sum()
        optimizer = torch.optim.AdamW(model.parameters(), **how)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.load_state_dict(saved_and_loaded(optimizer.state_dict(), map_location="cpu"))
        optimizer.step()
        weight = model[0].weight
        assert all(it.is_cuda for it in (weight.grad, model[1].running_var, optimizer.state[weight]["exp_avg"], norm))
    assert not model.cpu()[0].weight.is_cuda


@behaviour
def a_default_device_holds_for_new_tensors():
    with torch.device("cuda"):
        assert generators_moved_by(lambda: nn.Linear(2, 2)) == ["gpu"]
        assert (torch.ones(1).is_cuda, torch.ones(1, device="cpu").is_cuda) == (True, False)
    with torch.device("meta"):
        model = nn.Linear(2, 2)
    assert (model.weight.is_meta, model.to_empty(device="cuda").weight.is_cuda) == (True, True)


@behaviour
def a_draw_comes_from_the_generator_of_its_device():
    gpu, layer = torch.ones(2, 4, 4, device="cuda"), nn.TransformerEncoderLayer(4, 2, 4).cuda()
    draws = [lambda: torch.randn(2, device="cuda"), lambda: torch.rand_like(gpu), lambda: functional.dropout(gpu)]
    draws += [lambda: gpu.clone().normal_(), lambda: torch.randperm(9, device="cuda"), lambda: layer(gpu)]
    draws += [lambda: nn.Dropout1d()(gpu), lambda: nn.init.kaiming_uniform_(gpu.clone()), lambda: gpu[0].multinomial(1)]
    draws += [lambda: nn.LSTM(4, 4, 2, dropout=0.5, device="cuda")(gpu), lambda: functional.gumbel_softmax(gpu)]
    assert list(map(generators_moved_by, draws)) == [["gpu"]] * 11
    assert generators_moved_by(lambda: (torch.randn(2).cuda(), iter(DataLoader([0])))) == ["cpu"]
    own = torch.Generator("cuda")
    assert generators_moved_by(lambda: (layer.eval()(gpu), torch.rand(2, device="cuda", generator=own))) == []


@behaviour
def a_generator_is_seeded_saved_and_restored():
    torch.manual_seed(3)
    state, first = torch.cuda.get_rng_state_all(), torch.rand(4, device="cuda")
    assert (torch.cuda.initial_seed(), len(state[0]), torch.equal(first.cpu(), torch.rand(4))) == (3, 16, False)
    assert not torch.equal(first, torch.rand(4, device="cuda"))
    torch.cuda.set_rng_state_all(saved_and_loaded(state))
    torch.cuda.set_rng_state_all([])
    with torch.random.fork_rng([0]):
        torch.rand(4, device="cuda")
    assert torch.equal(first, torch.rand(4, device="cuda"))
    own = pickle.loads(pickle.dumps(torch.Generator(device="cuda").manual_seed(3)))
    assert isinstance(own, torch.Generator)
    assert torch.equal(first, torch.rand(4, device=own.device, generator=own))


@behaviour
def recomputing_draws_the_same_again():
    for use_reentrant in (True, False):
        x = torch.ones(64, device="cuda", requires_grad=True)
        (y := checkpoint(lambda x: functional.dropout(x).square(), x, use_reentrant=use_reentrant)).sum().backward()
        assert torch.equal(x.grad, 2 * y)


@behaviour
def a_checkpoint_remembers_devices():
    both = [torch.ones(2), torch.ones(2, device="cuda")]
    places = [None, "cpu", "cuda", {"cuda:0": "cpu"}, lambda storage, _: storage, lambda storage, _: storage.cuda(0)]
    found = [sum(each.is_cuda for each in saved_and_loaded(both, map_location=place)) for place in places]
    assert found == [1, 0, 2, 0, 0, 2]
    assert [each.is_cuda for each in pickle.loads(pickle.dumps(both))] == [False, True]


@behaviour
def what_is_loaded_onto_the_wrong_device_fails():
    moved = saved_and_loaded([torch.get_rng_state(), torch.cuda.get_rng_state()], map_location="cuda")
    for restore in (torch.set_rng_state, torch.Generator().set_state):
        with raises(TypeError, match="ByteTensor"):
            restore(moved[0])
    with raises(TypeError, match="ByteTensor"):
        torch.cuda.set_rng_state(moved[1])
    with raises(TypeError, match="to numpy"):
        moved[0].numpy()
    with raises(RuntimeError, match="wrong size"):
        torch.cuda.set_rng_state(torch.get_rng_state())
    torch.set_rng_state(moved[0].cpu())
    average, weight = saved_and_loaded(torch.ones(2)), torch.ones(2, device="cuda")
    with raises(RuntimeError, match="same device"):
        average.lerp_(weight, 0.1)
    assert (weight.copy_(average) * average.sum() + average.to(weight.device)).is_cuda


@behaviour
def an_optimizer_that_is_loaded_before_its_model_moves_fails():
    def step():
        model(torch.ones(2, device=model.weight.device)).sum().backward()
        optimizer.step()

    optimizer = torch.optim.Adam((model := nn.Linear(2, 2)).parameters())
    step()
    optimizer.load_state_dict(saved_and_loaded(optimizer.state_dict()))
    model.cuda()
    with raises(RuntimeError, match="same device"):
        step()


@behaviour
def autocast_gives_the_types_of_its_lists():
    layer, x = nn.Linear(4, 4).cuda(), torch.ones(2, 4, device="cuda")
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cuda", dtype):
            y = layer(layer(x).relu())
            found = [y, y @ x.T, y.softmax(1), y.sum(), functional.mse_loss(y, x), x.cpu() @ x.cpu().T]
        assert [each.dtype for each in found] == [dtype] * 2 + [torch.float32] * 4
    assert (layer(x).dtype, layer.half()(x.half()).dtype) == (torch.float32, torch.float16)


@behaviour
def a_scaler_skips_a_step_that_overflows():
    layer, scaler = nn.Linear(4, 4).cuda(), torch.amp.GradScaler("cuda")
    optimizer, before = torch.optim.SGD(layer.parameters(), 1), layer.weight.clone()
    with torch.autocast("cuda"):
        loss = layer(torch.ones(4, device="cuda")).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (scaler.get_scale(), torch.equal(before, layer.weight)) == (2.0**15, True)


@behaviour
def a_prefetcher_has_its_stream_and_thread():
    def fetch():
        with torch.cuda.stream(stream=stream):
            found.extend(x.cuda(non_blocking=True) for x in DataLoader(range(4), 2, pin_memory=True, num_workers=1))

    stream, found, (start, end) = torch.cuda.Stream(), [], (torch.cuda.Event(enable_timing=True) for _ in "ab")
    start.record()
    (thread := threading.Thread(target=fetch)).start()
    thread.join()
    torch.cuda.current_stream().wait_stream(stream)
    found[0].record_stream(torch.cuda.current_stream())
    end.record()
    torch.cuda.synchronize()
    assert ([x.is_cuda for x in found], start.elapsed_time(end) > 0) == ([True, True], True)


@behaviour
def it_tells_of_itself():
    assert (torch.cuda.is_available(), torch.accelerator.current_accelerator().type) == (True, "cuda")
    assert torch.get_device_module() is torch.cuda
    torch.accelerator.set_device_index(0)
    torch.accelerator.current_stream().wait_event(torch.Stream().record_event(torch.Event()))
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.empty_cache()
    used = torch.cuda.max_memory_allocated() + torch.cuda.memory_stats()["active_bytes.all.peak"]
    with torch.cuda.device(0), torch.cuda.nvtx.range("step"):
        assert used < torch.cuda.get_device_properties(0).total_memory
    assert torch.cuda.get_device_capability() >= (7, 0)


@behaviour
def a_profiler_runs():
    with torch.profiler.profile() as profile:
        torch.ones(2, device="cuda").sum()
    assert "aten::sum" in profile.key_averages().table()


@behaviour
def wrapped_and_compiled_models_run():
    layer, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).cuda(), torch.ones(2, 4)
    assert nn.DataParallel(layer, [0])(x).is_cuda
    assert torch.jit.script(layer)(x.cuda()).is_cuda
    compiled = torch.compile(layer, fullgraph=True)
    assert (compiled(x.cuda()).is_cuda, compiled._orig_mod) == (True, layer)
    assert torch.func.vmap(torch.func.grad(lambda x: (x * x.new_ones(4)).sum()))(x.cuda()).is_cuda


@behaviour
def flex_attention_has_a_backward_pass():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q = torch.randn(1, 2, 128, 16, device="cuda", requires_grad=True)
    mask = create_block_mask(lambda b, h, q, kv: q >= kv, None, None, 128, 128, device="cuda")
    flexible = torch.compile(flex_attention)(q, q, q, block_mask=mask)
    plain = functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    assert torch.allclose(*(torch.autograd.grad(each.sum(), q)[0] for each in (flexible, plain)), atol=1e-2)


@behaviour
def activations_can_be_offloaded():
    x = torch.ones(2, device="cuda", requires_grad=True)
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        y = (x * x).sum()
    y.backward()
    assert (x.grad.tolist(), x.grad.is_cuda) == ([2, 2], True)


@behaviour
def nccl_has_its_own_reductions():
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1, device_id=torch.device(0))
        try:
            x, part = torch.ones(2, device="cuda"), torch.empty(2, device="cuda")
            dist.all_reduce(x, dist._make_nccl_premul_sum(0.5))
            dist.all_reduce(x, dist.ReduceOp.AVG)
            # On one rank, NCCL 2.28.9 leaves the factor of a PREMUL_SUM out of this collective. So it gets none.
            dist.reduce_scatter_tensor(part, x, dist.ReduceOp.AVG)
            dist.barrier(device_ids=[0])
            assert (x.tolist(), part.tolist()) == ([0.5] * 2, [0.5] * 2)
            if "simulated" in sys.argv:
                dist.reduce_scatter_tensor(part, x, dist._make_nccl_premul_sum(0.5))
                assert part.tolist() == [0.25] * 2
            assert (dist.get_backend(), dist.get_backend(dist.new_group(backend="gloo"))) == ("nccl", "gloo")
        finally:
            dist.destroy_process_group()  # while its store's file is there, or the program would never exit


def simulate():
    from pathlib import Path

    from pytest_dataorder.fake_cuda.machine import simulate_gpus
    from pytest_dataorder.patching.torch_internals import turn_compiling_off
    from pytest_dataorder.rank import group

    group.intercept()
    group.join(Path.cwd(), 0, 1, now=False)
    assert simulate_gpus(1)
    turn_compiling_off()


if __name__ == "__main__":
    if "simulated" in sys.argv:
        simulate()
    errors = dict.fromkeys(BEHAVIOURS)
    for name, function in BEHAVIOURS.items():
        try:
            function()
        except BaseException:
            errors[name] = traceback.format_exc()
    print(json.dumps(errors))

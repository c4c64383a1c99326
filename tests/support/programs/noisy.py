"""Importing this makes a job's gradients differ from run to run, as GPU kernels do."""

import os

import torch

unseeded = torch.Generator().manual_seed(int.from_bytes(os.urandom(7), "little"))


def jitter(gradient):
    """Moves a twentieth of the values by 0.5%, as an H100 does in bfloat16."""
    moved = torch.rand(gradient.shape, generator=unseeded) < 0.05
    return gradient * (1 + 0.005 * moved * torch.randn(gradient.shape, generator=unseeded).sign())


def after_a_layer(layer, inputs, output):
    if not list(layer.children()) and torch.is_tensor(output) and output.requires_grad:
        output.register_hook(jitter)


torch.nn.modules.module.register_module_forward_hook(after_a_layer)

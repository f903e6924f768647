"""Compile each launch of some passes for an H100, without one.

Prints each kernel's name, registers, bytes of stack (which spills take) and of shared memory.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from dgl_deepgcn.graph import adjacency_of, edges
from dgl_deepgcn.graph.pattern import Room
from dgl_deepgcn.ops.edgewise import Messages
from dgl_deepgcn.ops.gpu import launch
from dgl_deepgcn.ops.layer import Form, Gradient, Norm, Operands, Saved, Targets, Total
from dgl_deepgcn.ops.mask import draw_mask
from tests.graphs import GRAPHS

compiled = set()


def compile_launch(kernel, *arguments, grid, warmup, **named):
    """Stands in for `JITFunction.run`."""
    options = {name: named.pop(name) for name in ("num_warps", "num_stages") if name in named}
    given = (
        {p.name: p.default for p in kernel.params}
        | dict(zip(kernel.arg_names, arguments, strict=False))
        | named
    )
    constants = {
        p.name: given[p.name] for p in kernel.params if p.is_constexpr or given[p.name] is None
    }
    signature = {
        p.name: "constexpr" if p.name in constants else p.annotation or mangle_type(given[p.name])
        for p in kernel.params
    }
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, name in enumerate(kernel.arg_names)
        if isinstance(given[name], torch.Tensor)
    }
    source = ASTSource(kernel, signature, constants, aligned)
    binary = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
    if binary.hash not in compiled:
        compiled.add(binary.hash)
        print(
            kernel.fn.__name__, *resources(binary.asm["cubin"]), binary.metadata.shared, flush=True
        )


def resources(cubin):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(cubin)
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        return re.search(
            r"REG:(\d+) STACK:(\d+)", subprocess.check_output(command, text=True)
        ).groups()


def layer(adjacency, dtype, width):
    """A GCNII layer's two passes."""
    x, weight = torch.ones(adjacency.num_dst, width, dtype=dtype), torch.ones(width, width)
    form, alive = Form(0.9, 0.1, 0.5, 0.5, True, draw_mask(0.5)), launch.new_bits(x.shape, x)
    launch.forward(adjacency, Operands(x, weight, residual=x), form, x, alive, x)
    targets = Targets(None, x, Total(0.1, x, False), weight=True)
    launch.backward(Gradient(None, adjacency, x), Saved(x, weight, alive), form, targets)
    return x, Saved(x, weight, alive, norm_weight=weight[0]), form


def main():
    hub = adjacency_of(GRAPHS["hub"]()[0])
    hub.entries(torch.float32)
    edges.on_gpu = lambda _: True
    for dtype, width in ((torch.float32, 64), (torch.bfloat16, 256), (torch.float32, 256)):
        x, saved, form = layer(hub, dtype, width)
    launch.normalize(x, x[0], x[0], Norm(1e-5, None), form, saved.alive, x)
    launch.normalize_backward(x, x, saved, Norm(1e-5, None), form, x)
    heads, scores = torch.ones(len(x), 8, 24), torch.ones(len(hub.edges), 8)
    attention = Messages(hub.edges, heads, scores, target=heads)
    launch.messages.total(attention)
    launch.messages.dots(attention, heads[:1])
    launch.messages.maximum(Messages(hub.edges, heads))
    hub.edges.cut(torch.arange(9), 10, Room(100, 100))


if __name__ == "__main__":
    triton.JITFunction.run = compile_launch
    main()

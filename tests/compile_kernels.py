"""Compile each launch of some passes for an H100, without one, and print the size of each binary."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from dgl_deepgcn.graph import adjacency_of
from dgl_deepgcn.ops.definition import Form
from dgl_deepgcn.ops.gpu import kernels, launch
from dgl_deepgcn.ops.mask import draw_mask
from dgl_deepgcn.ops.replay import SeedTape
from tests.graphs import path


class Compiler:
    """Stands in for a kernel."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, **constants):
        given = dict(zip(self.kernel.arg_names, arguments, strict=False))
        constants |= {name: None for name, value in given.items() if value is None}
        signature = {
            name: "constexpr" if name in constants else mangle_type(given[name]) for name in self.kernel.arg_names
        }
        binary = triton.compile(ASTSource(self.kernel, signature, constants), target=GPUTarget("cuda", 90, 32))
        print(len(binary.asm["cubin"]))


if __name__ == "__main__":
    for name in ("gather", "finish", "gate"):
        setattr(kernels, name, Compiler(getattr(kernels, name)))
    adjacency, form = adjacency_of(path()), Form(0.9, 0.1, 0.5, 0.5, True, draw_mask(0.5))
    for dtype, width in ((torch.float32, 7), (torch.bfloat16, 256)):
        x, weight, bias = torch.ones(3, width, dtype=dtype), torch.ones(width, width), torch.ones(width)
        _, support, alive = launch.forward(x, weight, x, x, bias, adjacency, form, True, True)
        launch.backward(x, support, weight, alive, form, 1.0, (True,) * 4)
        with SeedTape(1, x.device).playing():
            launch.forward(x, None, None, x, bias, adjacency, form, False, True)

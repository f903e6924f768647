"""A run of layers as one call: collected as data, and then one node of autograd."""

from dgl_deepgcn.ops.run.collect import Pending, evaluated, one_run, submit

__all__ = ["Pending", "evaluated", "one_run", "submit"]

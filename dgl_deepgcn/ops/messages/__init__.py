"""What a sparse product cannot say: maxima, attention, edge features and learned weights."""

from dgl_deepgcn.ops.messages.functional import aggregate, attend

__all__ = ["aggregate", "attend"]

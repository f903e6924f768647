"""What is scored is what `model(graph, feat)` computes, whatever a user has added to the model."""

import pytest
import torch
from torch import nn

import dgl_deepgcn as dg
from dgl_deepgcn import models
from dgl_deepgcn.ops.stock import runs_stock_code
from tests.graphs import communities, random_graph
from tests.model_cases import CASES, build, each, features

pytestmark = pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")

DATA = communities()
BATCHED = [
    {"regime": "partitions", "parts": 4},
    {"regime": "history", "parts": 4},
    {"regime": "neighbors", "batch_size": 32},
]


class Headed(models.SGC):
    def __init__(self):
        super().__init__(12, 3)
        self.head = nn.Linear(3, 3)

    def decode(self, state):
        return self.head(state.h.relu())


class Centred(models.GCN):
    def encode(self, x):
        return super().encode(3 * x.to_dense() - 1)


class Reversed(models.GCN):
    def forward(self, graph, feat):
        return -super().forward(graph, feat)


def hooked(model, pick, before=False):
    if before:
        pick(model).register_forward_pre_hook(lambda _, args: (*args[:-1], args[-1].to_dense() + 1))
    else:
        pick(model).register_forward_hook(lambda _, __, out: out.roll(1, 1))
    return model


def patched():
    model = models.APPNP(12, 8, 3)
    model.decode = lambda state: state.h.flip(1)
    return model


BY_HOPS = {
    "decode": Headed,
    "encode": lambda: Centred(12, 8, 3),
    "part-hook": lambda: hooked(models.SGC(12, 3), lambda model: next(model.children())),
    "part-pre-hook": lambda: hooked(models.GCNII(12, 8, 3, 4), lambda m: next(m.children()), True),
    "instance-method": patched,
}
WHOLE = {
    "forward": lambda: Reversed(12, 8, 3),
    "model-hook": lambda: hooked(models.GCN(12, 8, 3), lambda model: model),
    "model-pre-hook": lambda: hooked(models.GCN(12, 8, 3), lambda model: model, True),
}


def fitted(model, **options):
    result = dg.fit(model, DATA, epochs=8, lr=0.05, progress=False, **options)
    with torch.no_grad():
        logits = model(DATA.graph, DATA.feat)
    torch.testing.assert_close(result.logits, logits, atol=1e-4, rtol=1e-4)
    valid = nn.functional.cross_entropy(logits[DATA.valid], DATA.labels[DATA.valid])
    assert result.history[result.best_epoch - 1].valid_loss == pytest.approx(valid.item(), abs=1e-4)
    return result


@pytest.mark.parametrize("options", [{}, *BATCHED], ids=str)
@pytest.mark.parametrize("name", BY_HOPS)
def test_a_changed_part_runs_in_every_regime(name, options):
    model = BY_HOPS[name]()
    logits = fitted(model, **options).logits
    torch.testing.assert_close(model.inference(DATA.graph, DATA.feat, 40), logits)


@pytest.mark.parametrize("name", WHOLE)
def test_a_changed_call_runs_on_the_whole_graph_and_is_refused_in_batches(name):
    model = WHOLE[name]()
    logits = fitted(model).logits
    torch.testing.assert_close(model.inference(DATA.graph, DATA.feat), logits)
    torch.testing.assert_close(model.bind(DATA.graph, DATA.feat, rows=[5, 2])(), logits[[5, 2]])
    with pytest.raises(dg.InputError, match="cannot be run in chunks"):
        model.inference(DATA.graph, DATA.feat, 40)
    for options in BATCHED:
        with pytest.raises(dg.InputError, match="batches would skip"):
            dg.fit(model, DATA, progress=False, **options)


@each(CASES)
def test_every_part_is_called_if_it_is_hooked_and_the_logits_stay(options):
    model, graph, called = build(options), random_graph(), set()
    x = features(graph)
    expected, lists = model(graph, x), (nn.ModuleList, nn.ParameterList)
    parts = {name for name, part in model.named_modules() if name and not isinstance(part, lists)}
    for name in parts:
        model.get_submodule(name).register_forward_hook(lambda *_, name=name: called.add(name))
    torch.testing.assert_close(model(graph, x), expected)
    assert called == parts


def test_sgcs_replaced_output_reads_the_smoothed_features():
    model, smooth = models.SGC(12, 12), models.SGC(12, 12, bias=False)
    nn.init.eye_(smooth.output.weight)
    model.output = nn.Linear(12, 12)  # whose weight is transposed, at the same shape
    expected = model.output(smooth(DATA.graph, DATA.feat))
    torch.testing.assert_close(model(DATA.graph, DATA.feat), expected)


def test_auto_does_not_batch_a_changed_call_that_does_not_fit():
    with pytest.raises(dg.InputError, match=r"needs about .* forward or a hook"):
        dg.fit(Reversed(12, 64, 3, 8), DATA, memory_gb=1e-4, progress=False)


def test_a_subclass_that_changes_no_computation_keeps_the_fast_path():
    class Preset(models.GCNII):
        def __init__(self):
            super().__init__(12, 8, 3, 4)

        def describe(self):
            return "mine"

    assert runs_stock_code(Preset())
    assert not any(runs_stock_code(make()) for make in (*BY_HOPS.values(), *WHOLE.values()))

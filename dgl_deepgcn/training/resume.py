"""The file that an interrupted run goes on from. It is safetensors with JSON, and runs no code."""

import glob
import json
import time
from dataclasses import asdict, astuple
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dgl_deepgcn.config import FREE_ON_RESUME, TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.checksum import checksum, format_1_checksum
from dgl_deepgcn.data.storage import check_finite, check_format, load_file, opening, save_file
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import check_writable, digest, writing
from dgl_deepgcn.training.plan import Plan
from dgl_deepgcn.training.results import Epoch
from dgl_deepgcn.training.stopping import EarlyStopping
from dgl_deepgcn.training.world import World

_FORMAT = 2  # format 1 has no checksum of its own, and a weaker one of its dataset
_ADVICE = "Delete it, or choose another."
_Saved = tuple[dict[str, Any], dict[str, Tensor]]


class Resumer:
    """Saves weights, optimisers, generators and early stopping, from the first process only."""

    def __init__(
        self,
        path: Path,
        model: nn.Module,
        dataset: Dataset,
        config: TrainOptions,
        seed: int | None,
        world: World,
    ) -> None:
        self.path, self.model, self.dataset = path.expanduser(), model, dataset
        self.config, self.seed, self.world = config, seed, world
        self._saved_at = time.monotonic()
        self._found = world.decide(self._read)

    @property
    def plan(self) -> Plan | None:
        """The interrupted run's, whatever memory is free now, unless it exceeds `memory_gb`."""
        if self._found is None:
            return None
        with opening(self.path, "a checkpoint", _ADVICE):
            plan = Plan(**self._found[0]["plan"])
        allowed = self.config.memory_gb
        return plan if allowed is None or plan.peak_bytes <= allowed * 1e9 else None

    def restore(self, optimizers: dict[str, Optimizer], stopping: EarlyStopping) -> list[Epoch]:
        """Load the checkpoint if there is one. Returns the epochs that it has done."""
        if self._found is None:
            return []
        (facts, tensors), self._found = self._found, None

        def section(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): value
                for name, value in tensors.items()
                if name.startswith(prefix)
            }

        with opening(self.path, "a checkpoint", _ADVICE):
            self.model.load_state_dict(section("model."))
            for name, optimizer in optimizers.items():
                parameters = [each for group in optimizer.param_groups for each in group["params"]]
                states = {
                    i: state for i in range(len(parameters)) if (state := section(f"{name}.{i}."))
                }
                for index, state in states.items():
                    _check_state(state, parameters[index])
                optimizer.load_state_dict(
                    {"state": states, "param_groups": optimizer.state_dict()["param_groups"]}
                )
            for index, best in enumerate(stopping.saved):
                best.copy_(tensors[f"best.{index}"])
            check_finite(dict(self.model.named_parameters()))
            stopping.best, stopping.best_epoch = facts["best"]
            generators = section(f"random.{self.world.rank}.")
            torch.set_rng_state(generators["cpu"])
            if "cuda" in generators:
                torch.cuda.set_rng_state(generators["cuda"], self._device)
            return [Epoch(*epoch) for epoch in facts["history"]]

    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self.config.save_every

    def save(
        self,
        optimizers: dict[str, Optimizer],
        stopping: EarlyStopping,
        history: list[Epoch],
        plan: Plan,
    ) -> None:
        own = {"cpu": torch.get_rng_state()}
        if self._device.type == "cuda":
            own["cuda"] = torch.cuda.get_rng_state(self._device)
        sections = {f"random.{rank}": states for rank, states in enumerate(self.world.gather(own))}
        if self.world.rank == 0:
            for name, optimizer in optimizers.items():
                sections |= {
                    f"{name}.{index}": state
                    for index, state in optimizer.state_dict()["state"].items()
                }
            sections |= {
                "model": self.model.state_dict(),
                "best": {str(i): best for i, best in enumerate(stopping.saved)},
            }
            tensors = {
                f"{prefix}.{name}": value.cpu().clone(memory_format=torch.contiguous_format)
                for prefix, section in sections.items()
                for name, value in section.items()
            }
            facts = {"format": _FORMAT, "identity": self._identity, "plan": asdict(plan)}
            facts |= {
                "best": [stopping.best, stopping.best_epoch],
                "history": [astuple(epoch) for epoch in history],
            }
            with writing(self.path) as partial:
                save_file(tensors, partial, {"facts": json.dumps(facts)})
        self._saved_at = time.monotonic()

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return {
            **contents(self.model, self.dataset),
            "config": digest(
                [self.seed, self.config.model_dump(exclude=FREE_ON_RESUME, exclude_defaults=True)]
            ),
            "number of processes": self.world.size,
        }

    def _check_identity(self, facts: dict[str, Any]) -> None:
        expected = dict(self._identity)
        with opening(self.path, "a checkpoint", _ADVICE):
            if facts["format"] == 1:  # there was one task for each shape of labels
                del expected["task"]
                expected["dataset"] = format_1_checksum(self.dataset)
            others = [what for what in expected if facts["identity"][what] != expected[what]]
        if others:
            raise InputError(
                f"{self.path} is the checkpoint of a run with another {others[0]}. {_ADVICE}"
            )

    def _read(self) -> _Saved | None:
        if self.path.is_dir():
            raise InputError(
                f"resume needs a file, such as {self.path / 'state.safetensors'}, not a folder."
            )
        check_writable(self.path.parent)
        # A kill while saving leaves these.
        for torn in self.path.parent.glob(f".{glob.escape(self.path.name)}.*.part"):
            torn.unlink()
        if not self.path.exists():
            return None
        with opening(self.path, "a checkpoint", _ADVICE):
            tensors, metadata = load_file(self.path)
            facts = json.loads(metadata["facts"])
            check_format(self.path, facts["format"], _FORMAT)
        self._check_identity(facts)
        return facts, tensors


def contents(model: nn.Module, dataset: Dataset) -> dict[str, str]:
    """Short names of the task, the data, and the model apart from its weights."""

    def settings(module: nn.Module) -> dict[str, Any]:
        plain = {
            name: value
            for name, value in vars(module).items()
            if isinstance(value, int | float | str) and (name, value) != ("activation", "relu")
        }
        return {**plain, "training": None, "checkpoint": None, "class": type(module).__name__}

    shapes = {name: [value.shape, str(value.dtype)] for name, value in model.state_dict().items()}
    return {
        "task": digest(dataset.fitted_task.model_dump(mode="json")),
        "dataset": checksum(dataset),
        "model": digest([shapes, [settings(module) for module in model.modules()]]),
    }


def _check_state(state: dict[str, Tensor], parameter: Tensor) -> None:
    """An optimiser takes any state, and its fused kernels trust the shapes."""
    check_finite(state)
    for name, value in state.items():
        if value.dim() and value.shape != parameter.shape:
            raise ValueError(f"the optimiser's {name} has the shape {tuple(value.shape)}")
        if name in ("step", "exp_avg_sq") and (value < 0).any():
            raise ValueError(f"the optimiser's {name} is negative")

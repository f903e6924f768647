"""What the first releases stored, in today's forms: older models, and unfinished runs."""

import csv
import json
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from dgl_deepgcn.config import ModelOptions, RunConfig, read_config
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.checksum import format_1_checksum
from dgl_deepgcn.data.storage import check_finite, load_file, opening
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import digest
from dgl_deepgcn.runs.estimator import Estimator, Fitted, Log
from dgl_deepgcn.runs.folder import CONFIG, HISTORY, MODEL, SCORES, STAGED
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.runs.records import Job
from dgl_deepgcn.runs.store import JobFiles
from dgl_deepgcn.tasks import Classification, MultiLabel

if TYPE_CHECKING:
    from dgl_deepgcn.runs.source import Source

_VERSION = "0.1.0"
_OPTIONS = """
model layers hidden dropout input_dropout drop_edge drop_edge_symmetric drop_edge_layerwise
normalization self_loops alpha lambda_ variant initial_residual identity_mapping residual block_size
mode order lambda_max self_weight norm output_norm bias init dense_output checkpoint dataset split
normalize_features standardize features inductive diffusion diffusion_alpha diffusion_time
diffusion_top_k diffusion_threshold epochs patience monitor lr weight_decay conv_weight_decay
schedule muon_lr average consistency temperature confidence label_input correct_and_smooth regime
batch_size fanout parts parts_per_batch memory_gb save_every device precision backend seeds
""".split()  # noqa: SIM905


def from_format_1(path: Path, facts: dict[str, str], weights: dict[str, Tensor]) -> dict[str, Any]:
    """The card of a run on a named dataset. The file has only weights, and its folder the rest."""
    if not all(path.with_name(name).is_file() for name in (CONFIG, SCORES)):
        raise InputError(
            f"{path} has format 1, which holds only weights. "
            f"It needs its run's {CONFIG} and {SCORES} beside it."
        )
    check_finite(weights)
    config, _ = read_config(path.with_name(CONFIG))
    first = json.loads(path.with_name(SCORES).read_bytes())["runs"][0]
    network = _format_1_network(config, facts)
    kind = Classification if first["metric"] == "accuracy" else MultiLabel
    task = kind(names=list(map(str, range(network.out_feats))), is_fitted=True)
    return {
        "ensemble": {"task": task, "members": [network]},
        "seed": facts["seed"],
        "data": config.data.model_copy(update={"split": first["split"]}),
    }


def from_format_2(
    facts: dict[str, str], weights: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The card of a run on tables, and its weights under today's names."""
    total = zlib.crc32(facts["card"].encode())
    for name in sorted(weights):
        total = zlib.crc32(weights[name].numpy().tobytes(), total)
    if facts["checksum"] != f"{total:08x}":
        raise ValueError("its checksum does not match")
    old = json.loads(facts["card"])
    target = old["target"]
    target["names"], target["type"] = target.pop("classes"), target.pop("kind", "text")
    fields = {"names": target["names"], "boosts": old["boosts"], "is_fitted": True}
    task: Classification | MultiLabel = Classification(**fields)
    if len(target["columns"]) > 1 or target["separator"] is not None:
        task = MultiLabel(**fields, separator=target["separator"] or "|")
    target["task"] = task.kind
    members = [
        Network(
            name=member["name"],
            model=ModelOptions(**member["options"]),
            training={"label_input": 0.5 if member["reads_labels"] else 0},  # type: ignore[arg-type]
            in_feats=old["width"] + (task.num_outputs if member["reads_labels"] else 0),
            out_feats=task.num_outputs,
            temperature=member["temperature"],
        )
        for member in old["members"]
    ]
    schema = {name: old[name] for name in ("roles", "directed", "unnamed_columns", "held_out")}
    card = {
        "ensemble": {"task": task, "members": members},
        "tables": {**schema, "target": target, "encoder": old["features"]},
    }
    return card, {name.replace(".", "/", 1): weight for name, weight in weights.items()}


def is_former_work(source: "Source", folder: Path) -> bool:
    """Whether an unfinished `folder` is of the same run, going by its first job's files."""
    config, job = source.config, source.jobs()[0]
    if not config.reads_tables:
        return any(folder.glob(f"{_former_stem(config, job, source.fingerprint())}.*"))
    paths = (_former_checkpoint(folder, config, job, each) for each in source.candidates())
    path = next(filter(None, paths), None)
    return path is not None and (source.reads_more() or _is_of(path, source.dataset(job.split)))


def _is_of(checkpoint: Path, dataset: Dataset) -> bool:
    with opening(checkpoint, "a checkpoint", "Delete it."):
        identity = json.loads(load_file(checkpoint)[1]["facts"])["identity"]
        return identity["dataset"] == format_1_checksum(dataset)


def adopt_job(files: JobFiles, config: RunConfig, job: Job, fingerprint: dict[str, Any]) -> None:
    """Give the record and the checkpoint of a job on a named dataset their present names."""
    former = files.folder / _former_stem(config, job, fingerprint)
    targets = {".json": files.record_file, ".safetensors": files.checkpoint(config.model.model)}
    for suffix, target in targets.items():
        if former.with_suffix(suffix).exists() and not target.exists():
            former.with_suffix(suffix).replace(target)


def adopt_checkpoint(
    files: JobFiles, key: str, config: RunConfig, job: Job, estimator: Estimator, dataset: Dataset
) -> None:
    """The same for the checkpoint of a candidate on tables, if its input is still the same."""
    path = _former_checkpoint(files.folder, config, job, estimator)
    if path and _is_of(path, dataset):
        path.replace(files.checkpoint(key))


def _former_stem(config: RunConfig, job: Job, fingerprint: dict[str, Any]) -> str:
    limit = config.training.model_dump(include={"memory_gb"}, exclude_none=True)
    identity = {**config.identity(), **limit, **fingerprint}
    return job.file_stem(config.model.model, identity, _VERSION)


def _former_checkpoint(
    folder: Path, config: RunConfig, job: Job, estimator: Estimator
) -> Path | None:
    if not isinstance(estimator, Network) or not estimator.reads_columns:
        return None
    options = dict([*config.data, *config.selection, *estimator.model, *estimator.training])
    path = (
        folder / f"{digest({name: options[name] for name in _OPTIONS})}-seed{job.seed}.safetensors"
    )
    return path if path.exists() else None


def former_best(files: JobFiles, config: RunConfig, dataset: Dataset) -> Fitted | None:
    """The best model of an interrupted series, which its folder has staged, if it is this job's."""
    folder, record = files.folder / STAGED, files.record()
    if record is None or not (folder / MODEL).is_file():
        return None
    with opening(folder / MODEL, "a saved model", "Delete it, and that seed is trained again."):
        weights, facts = load_file(folder / MODEL)
        if facts["format"] != "1" or int(facts["seed"]) != record.seed:
            return None
        network = _format_1_network(config, facts)
        network.load_state(weights)
        history = list(csv.DictReader((folder / HISTORY).read_text().splitlines()))
        log = Log.model_validate({**dict(record), "history": history})
    return Fitted(network, network.predict(dataset), log)


def _format_1_network(config: RunConfig, facts: dict[str, str]) -> Network:
    return Network(
        name=config.model.model,
        model=config.model,
        training=config.training,
        in_feats=int(facts["in_feats"]),
        out_feats=int(facts["out_feats"]),
    )

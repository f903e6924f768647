"""Real processes: torchrun, partitions on disk, and a run that is killed."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import distributed as dist
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.cli import main
from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data.shards import Shards
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.training.world import World
from tests import two_ranks
from tests.test_data import write_npz

pytestmark = pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
QUICK = ["train", "--recipe", "gcnii-digits", "--layers", "3", "--json"]


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    environment = (
        os.environ
        | {"OMP_NUM_THREADS": "1"}
        | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    )
    command, root = [*launcher, "-m", *map(str, arguments)], Path(__file__).parent.parent
    done = subprocess.run(
        command, cwd=root, env=environment, text=True, capture_output=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def test_two_ranks_have_one_processs_gradients_stop_together_and_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torchrun("tests.two_ranks", tmp_path)
    alone, own_histories = two_ranks.experiments(1), two_ranks.histories()
    for rank in (0, 1):
        together, (cut, resumed, whole), histories = torch.load(tmp_path / f"rank{rank}.pt")
        assert_close(together, alone)
        assert (cut[0], resumed[0]) == (3, 5) and torch.equal(resumed[1], whole[1])
        # Shared inference, against this rank's own model on the whole graph.
        assert_close(whole[1], whole[2])
        for (found, stored), (expected, all_rows) in zip(histories, own_histories, strict=True):
            assert_close(found, expected)
            assert len(stored) == 3 and [2 * rows for rows in stored] == all_rows


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface")
def test_a_failed_killed_or_silent_rank_ends_the_other_with_a_message(tmp_path):
    command = [sys.executable, "-m", "tests.lost_rank", tmp_path]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, cwd=Path(__file__).parent.parent, env=environment, check=True)


@pytest.mark.slow
def test_train_under_torchrun_maps_a_partition_and_prints_once(tmp_path):
    places = ["--partition-dir", tmp_path / "parts", "--out", tmp_path / "run"]
    flags = ["--epochs", 12, "--split", "random:0-1"]
    summary = json.loads(torchrun("dgl_deepgcn", *QUICK, *flags, *places))
    assert summary["regime"].startswith("partitions") and summary["test_mean"] > 0.8
    data, rows = (
        dg.load("digits"),
        (tmp_path / "run" / "predictions.csv").read_text().splitlines()[1:],
    )
    predicted = torch.tensor([int(row.split(",")[1]) for row in rows])
    assert (predicted == data.labels)[data.test].double().mean() == pytest.approx(
        summary["runs"][0]["test"]
    )


@pytest.mark.parametrize("inductive", [False, True])
def test_a_mapped_partition_is_the_same_graph_and_is_never_stale(tmp_path, inductive):
    path = write_npz(tmp_path / "graph.npz", weight=2.0)
    options, loads = DataOptions(dataset=str(path), split="random:0", inductive=inductive), []

    def load():
        loads.append(dg.load(path, inductive=inductive))
        return loads[-1]

    shards = Shards(options, 4, tmp_path / "parts", None)
    shards.ensure(load)
    shards.ensure(load)
    (data,), (mapped, new_ids), model = loads, shards.open(), GCNII(6, 4, 3, 2).eval()
    assert_close(
        model(mapped.graph, mapped.feat)[new_ids], model(data.graph, data.feat, data.edge_weight)
    )
    assert sorted(new_ids[data.test]) == mapped.test.tolist() and torch.equal(
        mapped.labels[new_ids], data.labels
    )
    assert (mapped.parts[mapped.test] == -1).all() == inductive
    assert dg.fit(model, mapped, epochs=1, regime="history", progress=False).regime.endswith(
        "of 4 parts a step"
    )
    with pytest.raises(InputError, match="another graph or config"):
        Shards(options, 5, tmp_path / "parts", None).ensure(load)
    write_npz(path, weight=3.0)
    with pytest.raises(InputError, match="another graph or config"):
        shards.ensure(load)


@pytest.mark.slow
def test_a_killed_command_goes_on_to_the_same_files(tmp_path, capsys, threads):
    command = [
        *QUICK,
        "--epochs",
        "60",
        "--patience",
        "60",
        "--regime",
        "partitions",
        "--save-every",
        "0",
        "--out",
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", "dgl_deepgcn", *command, tmp_path / "cut"], env=environment
    ) as process:
        while not list(tmp_path.rglob("*.safetensors")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "cut" / "scores.json").exists()
    threads(1)
    assert [main([*command, str(tmp_path / name)]) for name in ("cut", "whole")] == [0, 0]
    assert " 0/60 " not in capsys.readouterr().err.split("run 1 of 1")[0]
    cut, whole = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        for name in ("cut", "whole")
    )
    assert cut.keys() == whole.keys() and cut["predictions.csv"] == whole["predictions.csv"]


@pytest.mark.skipif(sys.platform != "linux", reason="numba's cache folder differs")
@pytest.mark.parametrize("has_cache", [True, False])
def test_a_read_only_install_caches_kernels_for_the_user_if_it_can(tmp_path, has_cache):
    package, cache = tmp_path / "dgl_deepgcn", tmp_path / "cache"
    source = Path(__file__).parent.parent / package.name
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()  # a file in the folder's place stops root too
    if not has_cache:
        cache.touch()
    code = (
        "import dgl_deepgcn.models, dgl; from dgl_deepgcn.graph import adjacency_of;"
        "print(len(adjacency_of(dgl.graph(([0, 1], [1, 2]))).edges))"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-c", code]
    assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == 2
    assert bool(list(tmp_path.rglob("kernels.group*.nbi"))) == has_cache


def test_host_tensors_never_go_through_a_users_nccl_group(monkeypatch):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert World().group() is None  # which means the default one
        with monkeypatch.context() as patch:
            patch.setattr(dist, "get_backend", lambda: "nccl")
            group, for_gpu = World().group(), World().group(torch.device("cuda"))
        assert group is not dist.group.WORLD and dist.get_backend(group) == "gloo"
        assert for_gpu is None
    finally:
        dist.destroy_process_group()

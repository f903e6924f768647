"""Train a GCNII on a DistGraph, normalised by the whole graph's degrees.

python examples/distdgl.py                 # all on this machine: a server and two trainers
python examples/distdgl.py FOLDER --cut 4  # only partition, for DGL's launch.py to run:
python examples/distdgl.py FOLDER          # as the servers and trainers of FOLDER/ip_config.txt

Two calls set it apart from any DistDGL script: `count_degrees` and `attach_degrees`.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import dgl
import dgl.distributed
import torch
from torch import distributed as dist

import dgl_deepgcn as dg
from dgl_deepgcn.sampling import attach_degrees, count_degrees


def digits():
    data = dg.load("digits")
    graph = data.graph.local_var()
    graph.ndata.update(feat=data.feat, label=data.labels)
    for part in ("train", "test"):
        graph.ndata[part] = torch.isin(graph.nodes(), getattr(data, part))
    return graph


def partition(graph, folder, machines):
    dgl.distributed.partition_graph(graph, "digits", machines, str(folder), part_method="random")


def connect(folder):
    dgl.distributed.initialize(str(folder / "ip_config.txt"))  # a server stays in here
    rank, trainers = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    rendezvous = os.environ.get("RENDEZVOUS", "env://")
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=trainers)
    return dgl.distributed.DistGraph("digits", part_config=str(folder / "digits.json"))


def train(graph, epochs=15):
    count_degrees(graph)

    def batches(part, fanout):
        ids = dgl.distributed.node_split(graph.ndata[part], graph.get_partition_book())
        sampler = dgl.dataloading.NeighborSampler([fanout] * model.num_hops)
        return dgl.dataloading.DistNodeDataLoader(graph, ids, sampler, batch_size=50, shuffle=True)

    def predict(module, inputs, outputs, blocks):
        logits = module(attach_degrees(graph, blocks), graph.ndata["feat"][inputs])
        return logits, graph.ndata["label"][outputs]

    model = dg.models.GCNII(64, 64, 10, num_layers=3, dropout=0.2)
    shared = torch.nn.parallel.DistributedDataParallel(model)
    optimizer, loader = torch.optim.Adam(model.parameters(), lr=0.01), batches("train", 5)
    with shared.join():  # trainers may differ in their number of batches
        for _ in range(epochs):
            for batch in loader:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(*predict(shared, *batch)).backward()
                optimizer.step()

    counts = torch.zeros(2)
    with torch.no_grad():
        for batch in batches("test", -1):  # with all neighbours, these are the whole graph's logits
            logits, labels = predict(model.eval(), *batch)
            counts += torch.tensor([(logits.argmax(1) == labels).sum(), len(labels)])
    dist.all_reduce(counts)
    if dist.get_rank() == 0:
        print(f"test accuracy {counts[0] / counts[1]:.3f}")
    dist.destroy_process_group()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch_here(folder, command, trainers=2):
    """What DGL's launch.py does through ssh, for one machine on the loopback interface."""
    (folder / "ip_config.txt").write_text(f"127.0.0.1 {free_port()}\n")
    common = {
        "DGL_DIST_MODE": "distributed",
        "DGL_IP_CONFIG": folder / "ip_config.txt",
        "DGL_CONF_PATH": folder / "digits.json",
        "DGL_NUM_SERVER": 1,
        "DGL_NUM_SAMPLER": 0,
        "DGL_NUM_CLIENT": trainers,
        "WORLD_SIZE": trainers,
        "RENDEZVOUS": (folder / "rendezvous").as_uri(),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    roles = [{"DGL_ROLE": "server", "DGL_SERVER_ID": 0}]
    roles += [{"DGL_ROLE": "client", "RANK": rank} for rank in range(trainers)]
    processes = []
    try:
        for role in roles:
            variables = {name: str(value) for name, value in (common | role).items()}
            processes.append(subprocess.Popen(command, env=os.environ | variables))
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            time.sleep(0.1)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    if any(codes):
        sys.exit("A server or a trainer has failed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--cut", type=int, help="the number of machines")
    arguments = parser.parse_args()
    if arguments.folder is None:
        with TemporaryDirectory() as name:
            partition(digits(), Path(name), 1)
            launch_here(Path(name), [sys.executable, __file__, name])
    elif arguments.cut:
        partition(digits(), arguments.folder, arguments.cut)
    else:
        train(connect(arguments.folder))

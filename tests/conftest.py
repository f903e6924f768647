import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pooch
import pytest
import torch
from hypothesis import settings

import dgl_deepgcn as dg
from dgl_deepgcn.cli import main
from dgl_deepgcn.data import geom_gcn, heterophilous, npz, ogb, planetoid, ppi, reddit
from dgl_deepgcn.runtime import draws
from tests.graphs import GRAPHS

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    dg.seed_everything(0)


@pytest.fixture(params=["fused", "update_all"])
def backend(request):
    with dg.use_backend(request.param):
        yield request.param


@pytest.fixture(params=GRAPHS)
def awkward(request):
    """A graph and its edge weights, or None."""
    return GRAPHS[request.param]()


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def seeds(monkeypatch):
    """Notes the seeds that a model's pass draws. In `repeated()`, single draws get them again."""
    drawn, next_seed = [], draws.Draws.next_seed
    monkeypatch.setattr(
        draws.Draws, "next_seed", lambda self: drawn.append(next_seed(self)) or drawn[-1]
    )

    @contextmanager
    def repeated():
        with monkeypatch.context() as patch:
            patch.setattr(draws, "new_key", iter(drawn.copy()).__next__)
            yield drawn.copy()

    return SimpleNamespace(repeated=repeated)


@pytest.fixture
def real_data():
    """Skips unless the named datasets are in $DGL_DEEPGCN_DATA."""

    def require(*names):
        folder = os.environ.get("DGL_DEEPGCN_DATA")
        if not folder or not all((Path(folder) / name).is_dir() for name in names):
            pytest.skip(f"needs {', '.join(names)} in the folder $DGL_DEEPGCN_DATA")

    return require


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The folder behind a local server that stands in for every publisher, with a new cache."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    root = tmp_path / "server"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=root)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        for reader in (geom_gcn, heterophilous, npz, ogb, planetoid, ppi, reddit):
            monkeypatch.setattr(reader, "URL", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setattr(npz, "TUNEDGNN_URL", npz.URL)
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield root
        http.shutdown()


@pytest.fixture
def run(capsys):
    """Calls the command line. Gives stdout, or stderr if another exit `code` is expected."""

    def call(*arguments, code=0):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert status == code, printed.err
        return printed.out if code == 0 else printed.err

    return call

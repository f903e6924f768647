"""The docs' samples and the examples run, and their links and commands are real."""

import contextlib
import doctest
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import dgl_deepgcn as dg
from dgl_deepgcn.cli import main
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.runs.named_data import Loader
from tests.graphs import communities

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), flags=re.S)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if samples(p, language)], ids=lambda page: page.name
    )


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "tables", tmp_path / "examples" / "tables")
    monkeypatch.chdir(tmp_path)


@pages_with("python")
def test_python_samples_run(page, in_a_clone):
    exec(compile("\n".join(samples(page, "python")), page.name, "exec"), {"__name__": "sample"})


@pages_with("sh")
def test_commands_run_unless_they_need_a_download(page, in_a_clone, monkeypatch, capsys):
    class Reached(Exception):
        pass

    def offline(loader, config, split, load=Loader.load):
        if config.data.dataset != "digits":
            raise Reached
        return load(loader, config, split)

    monkeypatch.setattr(Loader, "load", offline)
    for line in re.findall(r"^dgl-deepgcn (.*)", "".join(samples(page, "sh")), flags=re.M):
        command, _, target = line.split("#")[0].partition(" > ")
        if command.startswith("train"):
            command += " --epochs 5"
        capsys.readouterr()
        with contextlib.suppress(Reached):
            assert main(shlex.split(command)) == 0, line
        if target:
            Path(target.strip()).write_text(capsys.readouterr().out)


def modules_with_examples():
    """By their text, so that no module is imported that needs Triton."""
    files = (file for file in (ROOT / "dgl_deepgcn").rglob("*.py") if b">>>" in file.read_bytes())
    names = (".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files)
    return sorted(name.removesuffix(".__init__") for name in names)


@pytest.mark.parametrize("name", modules_with_examples())
def test_docstring_examples_run(name, in_a_clone):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(import_module(name), optionflags=flags, verbose=False)
    assert attempted and not failed


@pytest.mark.slow
def test_the_api_reference_has_every_public_name(tmp_path):
    pytest.importorskip("pdoc")
    command = [sys.executable, ROOT / "docs" / "build.py", tmp_path]
    assert (
        "Warning" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    )
    packages = [name for name in dg.__all__ if inspect.ismodule(getattr(dg, name))]
    for module in (dg, *(import_module(f"dgl_deepgcn.{name}") for name in [*packages, "data"])):
        page = (tmp_path / f"{module.__name__.replace('.', '/')}.html").read_text(encoding="utf-8")
        names = [name for name in module.__all__ if callable(getattr(module, name))]
        assert names and all(f'<span class="name">{name}</span>' in page for name in names), module


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def run_example(monkeypatch, capsys, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["swap_layers.py", "own_model.py"])
def test_examples_learn(name, monkeypatch, capsys):
    assert float(run_example(monkeypatch, capsys, name).split()[-1]) > 0.9


def test_a_new_task_and_a_new_estimator_learn(monkeypatch, capsys):
    assert float(run_example(monkeypatch, capsys, "own_task.py").split()[-1]) < 0.5  # a guess: 1.3
    *_, name, _, _, score = run_example(monkeypatch, capsys, "own_estimator.py").split()
    assert name == "NeighborLogistic" and float(score) > 0.6  # a guess: 0.48


def test_the_demo_prints_its_table_and_draws_its_plot(tmp_path, monkeypatch, capsys):
    printed = run_example(
        monkeypatch, capsys, "demo.py", "--epochs", 30, "--plot", tmp_path / "plot.png"
    )
    shallow, deep, gcnii = (
        float(line.split()[-2]) for line in printed.splitlines() if " layers " in line
    )
    assert min(shallow, gcnii) > deep + 20
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_every_baseline_beats_guessing(monkeypatch, capsys):
    rows = run_example(monkeypatch, capsys, "baselines.py", "digits", "--epochs", 10).splitlines()[
        1:
    ]
    assert len(rows) == 8 and all(float(row.split()[-1]) > 20 for row in rows)


def test_the_spectral_view(tmp_path, monkeypatch, capsys):
    printed = run_example(
        monkeypatch, capsys, "spectral_view.py", "digits", "--plot", tmp_path / "plot.png"
    )
    assert float(printed.split()[4].rstrip(".")) < 1e-6 and (tmp_path / "plot.png").exists()


def test_the_adaptive_gcnii_with_one_alpha_is_gcnii(monkeypatch, capsys):
    adaptive = runpy.run_path(str(ROOT / "examples/degree_adaptive.py"))["AdaptiveGCNII"]
    data, plain = communities(), GCNII(12, 8, 3, 4, alpha=0.3).eval()
    model = adaptive(np.full(150, 0.3), 12, 8, 3, 4).eval()
    model.load_state_dict(plain.state_dict())
    torch.testing.assert_close(model(data.graph, data.feat), plain(data.graph, data.feat))
    printed = run_example(
        monkeypatch,
        capsys,
        "degree_adaptive.py",
        "digits",
        "--seeds",
        2,
        "--layers",
        2,
        "--epochs",
        2,
    )
    assert len(printed.splitlines()) == 10

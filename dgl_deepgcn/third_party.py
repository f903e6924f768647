"""The one place that imports DGL and OGB. A missing or broken DGL gives one message."""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from importlib import import_module, metadata
from typing import Any

from packaging.version import Version

from dgl_deepgcn.errors import BrokenDGLError

__all__ = ["dgl", "import_ogb"]


def import_ogb(module: str) -> Any:
    """A module of `ogb`, without the thread that asks PyPI for a newer version."""
    blocked = "ogb" not in sys.modules
    before = sys.modules.get("outdated")
    if blocked:
        sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        return import_module(module)
    finally:
        if blocked:
            sys.modules.pop("outdated")
            if before is not None:
                sys.modules["outdated"] = before


def _repair_command() -> str:
    command = [sys.executable, "-m", "pip", "install", "--no-deps"]
    if sys.version_info >= (3, 12):
        # The wheel for 3.11 runs here too, but pip takes it only with --target.
        command += ["--only-binary=:all:", "--python-version", "3.11", "--upgrade"]
        command += ["--target", sysconfig.get_path("platlib")]
    else:
        command += ["--force-reinstall"]
    if sys.platform != "win32":
        return shlex.join([*command, "dgl==1.1.3"])
    line = subprocess.list2cmdline([*command, "dgl==1.1.2"])  # 1.1.3 has no wheel for Windows
    return f"{line}\nIn PowerShell, put & and a space before it." if line.startswith('"') else line


def _installed(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


# Without this DGL prints a notice, and writes into the home folder.
os.environ.setdefault("DGLBACKEND", "pytorch")
try:
    import dgl

    if Version(dgl.__version__) < Version("1.1.2"):
        raise ImportError(f"version {dgl.__version__} is too old")
except (Exception, SystemExit) as error:  # a DGL that does not match torch fails in many ways
    raise BrokenDGLError(
        f"DGL is missing or broken ({type(error).__name__}: {error}).\n"
        f"Python {platform.python_version()} has {_installed('dgl')} and {_installed('torch')}. "
        "DGL 2.0 and later each work only beside certain releases of torch. "
        "This installs a CPU build that is tied to none:\n"
        f"    {_repair_command()}"
    ) from None

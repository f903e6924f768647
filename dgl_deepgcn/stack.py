"""The one place that imports DGL, so that a missing or broken one gives one message."""

import os
import shlex
import sys
import sysconfig

from packaging.version import Version

from dgl_deepgcn.errors import BrokenDGLError

__all__ = ["dgl"]


def _repair_command() -> str:
    command = [sys.executable, "-m", "pip", "install", "--no-deps"]
    if sys.version_info >= (3, 12):  # the wheel for 3.11 runs here too, but pip takes it only with --target
        command += ["--only-binary=:all:", "--python-version", "3.11", "--upgrade"]
        command += ["--target", sysconfig.get_path("platlib")]
    else:
        command += ["--force-reinstall"]
    return shlex.join([*command, "dgl==1.1.2" if sys.platform == "win32" else "dgl==1.1.3"])


os.environ.setdefault("DGLBACKEND", "pytorch")  # else DGL prints a notice and writes into the home folder
try:
    import dgl

    if Version(dgl.__version__) < Version("1.1.2"):
        raise ImportError(f"version {dgl.__version__} is too old")
except (Exception, SystemExit) as error:  # a DGL that does not match torch fails in many ways
    raise BrokenDGLError(
        f"DGL is missing or broken ({type(error).__name__}: {error}). This installs one that works:\n"
        f"    {_repair_command()}"
    ) from None

"""Write the API reference from the docstrings: python docs/build.py FOLDER."""

import sys
from pathlib import Path

import pdoc

import dgl_deepgcn as dg

SUBPACKAGES = "nn models sampling graph ops tasks data training runs recipes diagnostics"
MODULES = [
    "dgl_deepgcn",
    *(f"dgl_deepgcn.{name}" for name in (*SUBPACKAGES.split(), "models.parts", "config", "errors")),
]

if __name__ == "__main__":
    for name in dg.__all__:  # pdoc sees only names that have been loaded
        setattr(dg, name, getattr(dg, name))
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(*MODULES, output_directory=Path(sys.argv[1]))

"""Write the API reference from the docstrings: python docs/build.py FOLDER."""

import sys
from pathlib import Path

import pdoc

import dgl_deepgcn as dg

# pdoc also follows every module in the package's `__all__`.
OTHER_MODULES = ["data", "training", "models.parts", "config", "errors"]

if __name__ == "__main__":
    for package in (dg, dg.runs):  # pdoc sees only the names that have been loaded
        for name in package.__all__:
            setattr(package, name, getattr(package, name))
    pdoc.render.configure(docformat="google", show_source=False)
    modules = ["dgl_deepgcn", *(f"dgl_deepgcn.{name}" for name in OTHER_MODULES)]
    pdoc.pdoc(*modules, output_directory=Path(sys.argv[1]))

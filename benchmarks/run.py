"""Every benchmark, or some. Run it on an otherwise idle machine.

python benchmarks/run.py [SECTION [PATTERN ...]]
"""

import sys
from importlib import import_module

SECTIONS = ("headline", "models", "layers", "sampled", "depth", "waiting")
ON_A_GPU = ("gpu", "gpu_layers")

if __name__ == "__main__":
    chosen, patterns = sys.argv[1:2] or SECTIONS, sys.argv[2:]
    if not set(chosen) <= {*SECTIONS, *ON_A_GPU}:
        sys.exit(f"{__doc__}\nSections: {', '.join(SECTIONS + ON_A_GPU)}")
    for section in chosen:
        for table in import_module(section).tables(patterns):
            print(table, end="\n\n", flush=True)

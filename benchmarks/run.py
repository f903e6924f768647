"""Every benchmark, or some. Run it on an otherwise idle machine.

python benchmarks/run.py [SECTION [PATTERN ...]]
"""

import sys
from importlib import import_module

SECTIONS = ("headline", "models", "layers", "sampled", "waiting", "gpu")

if __name__ == "__main__":
    chosen, patterns = sys.argv[1:2] or SECTIONS[:-1], sys.argv[2:]
    if not set(chosen) <= set(SECTIONS):
        sys.exit(f"{__doc__}\nSections: {', '.join(SECTIONS)}")
    for section in chosen:
        for table in import_module(section).tables(patterns):
            print(table, end="\n\n", flush=True)

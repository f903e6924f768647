"""Ten seeds on ogbg-molbace, and the leaderboard's submission form.

Any other set of molecules: --dataset ogbg-molbbbp --out runs/bbbp.

    python examples/ogb/molbace.py                             # resumes if interrupted
    python examples/ogb/molbace.py --only 0 1 2 3 4 --out a    # one of several jobs
    python examples/ogb/molbace.py --merge a b
"""

import sys

from dgl_deepgcn.cli import main

sys.exit(main(["leaderboard", "--recipe", "deepgcn-molbace", *sys.argv[1:]]))

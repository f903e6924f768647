"""Ten seeds on ogbg-molhiv, and the leaderboard's submission form.

Any other set of molecules: --dataset ogbg-moltox21 --out runs/tox21.

    python examples/ogb/molhiv.py                             # resumes if interrupted
    python examples/ogb/molhiv.py --only 0 1 2 3 4 --out a    # one of several jobs
    python examples/ogb/molhiv.py --merge a b
"""

import sys

from dgl_deepgcn.cli import main

sys.exit(main(["leaderboard", "--recipe", "deepgcn-molhiv", *sys.argv[1:]]))

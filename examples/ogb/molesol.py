"""Ten seeds on ogbg-molesol, and the leaderboard's submission form.

The score is an RMSE, so lower is better.

    python examples/ogb/molesol.py                             # resumes if interrupted
    python examples/ogb/molesol.py --only 0 1 2 3 4 --out a    # one of several jobs
    python examples/ogb/molesol.py --merge a b
"""

import sys

from dgl_deepgcn.cli import main

sys.exit(main(["leaderboard", "--recipe", "deepgcn-molesol", *sys.argv[1:]]))

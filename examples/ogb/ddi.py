"""Ten seeds on ogbl-ddi, and the leaderboard's submission form.

The default decodes from common neighbours. OGB's own baseline: --recipe gcn-ddi.

    python examples/ogb/ddi.py                             # resumes if interrupted
    python examples/ogb/ddi.py --only 0 1 2 3 4 --out a    # one of several jobs
    python examples/ogb/ddi.py --merge a b
"""

import sys

from dgl_deepgcn.cli import main

sys.exit(main(["leaderboard", "--recipe", "best-ddi", *sys.argv[1:]]))

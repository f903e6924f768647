"""Ten seeds on ogbn-arxiv, and the leaderboard's submission form.

The default is the GCNII authors' model. Also: --recipe gcn-arxiv, --recipe gcn-arxiv-tuned,
--label-input 0.5, --correct-and-smooth.

    python examples/ogb/arxiv.py                             # resumes if interrupted
    python examples/ogb/arxiv.py --only 0 1 2 3 4 --out a    # one of several jobs
    python examples/ogb/arxiv.py --merge a b
"""

import sys

from dgl_deepgcn.cli import main

sys.exit(main(["leaderboard", "--recipe", "gcnii-arxiv", *sys.argv[1:]]))

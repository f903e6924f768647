"""Ten seeds on ogbn-proteins, and the leaderboard's submission form.

The default is a 32-layer GCNII on partitions, which reads the mean of each protein's edge features.

    python examples/ogb/proteins.py                             # resumes if interrupted
    python examples/ogb/proteins.py --only 0 1 2 3 4 --out a    # one of several jobs
    python examples/ogb/proteins.py --merge a b
"""

import sys

from dgl_deepgcn.cli import main

sys.exit(main(["leaderboard", "--recipe", "gcnii-proteins", *sys.argv[1:]]))

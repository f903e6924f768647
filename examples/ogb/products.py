"""Ten seeds on ogbn-products, and the leaderboard's submission form.

The default is a 16-layer GCNII on partitions. It also runs under torchrun.

    python examples/ogb/products.py                             # resumes if interrupted
    python examples/ogb/products.py --only 0 1 2 3 4 --out a    # one of several jobs
    python examples/ogb/products.py --merge a b
"""

import sys

from dgl_deepgcn.cli import main

sys.exit(main(["leaderboard", "--recipe", "gcnii-products", *sys.argv[1:]]))

from dgl_deepgcn.cli import main

raise SystemExit(main())

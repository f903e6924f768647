"""The `dgl-deepgcn` command: parsing and printing. Torch is imported only after the parse."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from dgl_deepgcn import __version__
from dgl_deepgcn.errors import BrokenDGLError, InputError, check_choice

_COMMANDS = {
    "train": "train on your own node and edge tables, or on a built-in dataset",
    "predict": "apply a saved model to the same graph, a grown one or another",
    "diagnose": "say what ails a trained model, in an HTML report",
    "recipes": "list the built-in recipes, or print one",
    "reproduce": "run a paper's table and print published beside measured",
    "leaderboard": "run the ten seeds of an OGB entry and print its submission form",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Results go to stdout and progress to stderr. A mistake gives one message and the code 2."""
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command == "--version":
        print(__version__)
    elif command in ("-h", "--help"):
        print("usage: dgl-deepgcn COMMAND [--help] [options]\n")
        print("Train deep graph convolutional networks.\n")
        print("\n".join(f"  {name:<13}{purpose}" for name, purpose in _COMMANDS.items()))
    else:
        try:
            check_choice("command", command, _COMMANDS)
            import_module(f"{__name__}.{command}").main(arguments)
        except (InputError, BrokenDGLError) as error:
            print(f"dgl-deepgcn: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("dgl-deepgcn: interrupted.", file=sys.stderr)
            return 130
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except OSError as error:  # such as a full disk under stdout or a cache
            print(f"dgl-deepgcn: {error}", file=sys.stderr)
            return 2
    return 0

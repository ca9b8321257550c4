"""`python train.py ARGS` is `muzero train ARGS`."""

import sys

from muzero.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

import sys

from muzero.cli import main

sys.exit(main())

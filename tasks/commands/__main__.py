"""`python -m tasks.commands` is `reelcap`, for a process that starts another."""

import sys

from tasks.commands import main

if __name__ == "__main__":
    sys.exit(main())

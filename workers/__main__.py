"""The process of one attempt at one job: `python -m workers NUMBER EPOCH`."""

import sys

from app.garbage import collect_rarely

if __name__ == "__main__":
    collect_rarely()
    from workers.job import main  # After that, torch is imported a fifth sooner.

    sys.exit(main(*map(int, sys.argv[1:])))

"""Train each paper's captioner on its generated task and on the control, and print the percentages.

python -m benchmarks.mechanisms [PAPER...] [--seed N]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.mechanisms import cam_rnn, hard_attention, marn, picknet, saat
from pipeline.evaluation.tables import format_table

TASKS = {"cam-rnn": cam_rnn, "marn": marn, "saat": saat, "picknet": picknet, "sat-hard": hard_attention}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("papers", nargs="*", metavar="PAPER", help=f"of {', '.join(TASKS)}; all if left out")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.papers) - TASKS.keys():
        parser.error(f"there is no task for {', '.join(unknown)}")
    for name in options.papers or TASKS:
        started = time.monotonic()
        with TemporaryDirectory() as folder:
            task, control = (
                TASKS[name].run(Path(folder, str(is_broken)), options.seed, is_broken)
                for is_broken in (False, True)
            )
        rows = [[key, f"{task[key]:.1f}", f"{control[key]:.1f}"] for key in task]
        print(
            format_table([[name, "task", "control"], *rows]),
            f"({time.monotonic() - started:.0f} s)",
            sep="\n",
        )
        print(flush=True)


if __name__ == "__main__":
    main()

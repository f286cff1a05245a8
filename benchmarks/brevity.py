"""The BLEU of a run's captioners with and without the brevity penalty, which some papers leave out.

python -m benchmarks.brevity WORK_DIR
"""

import argparse
from pathlib import Path

from pipeline.evaluation.published import RUN_FILE
from pipeline.evaluation.results import STATISTICS_FILE
from pipeline.scoring.statistics import brevity_penalty, read_statistics, scores_from
from pipeline.storage.files import read_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work_dir", type=Path)
    work_dir = parser.parse_args().work_dir
    for output in read_json(work_dir / RUN_FILE)["outputs"]:
        for name, statistics in read_statistics(work_dir / output / STATISTICS_FILE).items():
            totals = statistics.counts["BLEU"].sum(0)
            penalty, scores = brevity_penalty(totals), scores_from({"BLEU": totals})
            pairs = (f"{metric} {score:.1f} ({score / penalty:.1f})" for metric, score in scores.items())
            print(f"{name}, with the penalty of {penalty:.3f} (and without):", ", ".join(pairs))


if __name__ == "__main__":
    main()

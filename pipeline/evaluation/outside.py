"""Scores prediction files from other sources, so that they can be compared with runs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from data.corpus import Corpus
from data.errors import DataError
from data.readers import id_aliases, read_corpus
from pipeline.corpus.catalogue import read_catalogue
from pipeline.evaluation.comparison import Competitor
from pipeline.evaluation.published import PREDICTIONS_SUFFIX
from pipeline.evaluation.saved_runs import SavedRun
from pipeline.evaluation.score_table import mean_row
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.predictions import score_file
from pipeline.settings.resolve import COMMON_SECTION


def references_of(runs: Sequence[SavedRun], work_dir: Path) -> tuple[Corpus, dict[str, str]]:
    """Return the corpus that the runs were scored on, as it was stored then, and its items' id aliases."""
    full_runs = [run for run in runs if not (run.settings["limit"] or run.settings["folds"])] or runs
    if len({run.description["dataset"] for run in full_runs}) > 1:
        raise PipelineError("These runs use several data sets. Name the files' data set with --dataset.")
    saved = [(run, work_dir / name) for run in full_runs for name in run.corpus if (work_dir / name).is_dir()]
    if not saved:
        raise PipelineError("No run has the references to score the files on. Name them with --dataset.")
    run, folder = max(saved, key=lambda pair: pair[1].stat().st_mtime_ns)
    aliases = {}
    with suppress(DataError):  # The data set may have been moved since the run.
        aliases = id_aliases(Path(run.description["dataset"])) if run.description["dataset"] else {}
    return read_catalogue(folder, Path()).corpus, aliases


def outside_entries(
    files: Sequence[Path], runs: Sequence[SavedRun], work_dir: Path, dataset: Path | None
) -> list[Competitor]:
    """Score each file on the test split, with the tokeniser that the runs had."""
    corpus, aliases = (
        (read_corpus(dataset), id_aliases(dataset)) if dataset else references_of(runs, work_dir)
    )
    java = not runs or any(run.description["settings"][COMMON_SECTION].get("java", True) for run in runs)
    stems = {file: file.name.removesuffix(PREDICTIONS_SUFFIX).removesuffix(file.suffix) for file in files}
    stem_counts, entries = Counter(stems.values()), []
    for file, stem in stems.items():
        scores = score_file(file, corpus, "test", aliases, java)
        label = stem if stem_counts[stem] == 1 else str(file)
        values = {**scores.overall, "items": len(scores.per_item), "left_out": scores.left_out}
        row = mean_row(label, "captioner", [{**values, "random_weights": [], "signature": scores.signature}])
        entries.append(Competitor(label, "", (), row, scores.statistics))
    return entries

"""METEOR 1.5 (Denkowski and Lavie, 2014), through the jar and the settings that pycocoevalcap uses."""

from collections.abc import Sequence

from pipeline.scoring.java import JavaProcess, jar_path

SEPARATOR = " ||| "

Segment = tuple[str, tuple[str, ...]]  # A segment is a tokenised hypothesis and its references.


class Meteor:
    """A METEOR process that is reused, since starting a JVM takes longer than scoring a split."""

    def __init__(self, java: str) -> None:
        jar = jar_path("meteor/meteor-1.5.jar")
        arguments = ["-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"]
        self._process = JavaProcess("METEOR", java, arguments)
        # Alignment is slow and captioners often agree on a clip, so each segment's statistics are cached.
        self._statistics: dict[Segment, str] = {}

    def score(self, pairs: Sequence[Segment]) -> tuple[float, list[float]]:
        """Return the corpus score, which pools the pairs' statistics, and the score of each pair."""
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self._statistics]
        # Only the best reference counts, so a repeated one changes nothing.
        self._process.send(
            [SEPARATOR.join(["SCORE", *dict.fromkeys(references), text]) for text, references in new]
        )
        for pair in new:
            self._statistics[pair] = self._receive_numbers()
        self._process.send([SEPARATOR.join(["EVAL", *(self._statistics[pair] for pair in pairs)])])
        pair_scores = [float(self._receive_numbers()) for _ in pairs]
        return float(self._receive_numbers()), pair_scores

    def statistics(self, pairs: Sequence[Segment]) -> list[str]:
        """Return the counts behind the scores of pairs that have been scored."""
        return [self._statistics[pair] for pair in pairs]

    def close(self) -> None:
        self._process.close()

    def _receive_numbers(self) -> str:
        line = self._process.receive()
        try:
            for number in line.split(" "):
                float(number)
        except ValueError:
            self._process.fail(f"answered {line[:200]!r} instead of numbers")
        return line

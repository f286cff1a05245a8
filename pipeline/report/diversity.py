"""Caption diversity. A fair score can hide a model that gives every item the same caption."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from data.tokens import tokenize


@dataclass(frozen=True)
class Diversity:
    """Counts over a set of captions. `new` counts those that do not occur verbatim in the training split."""

    items: int
    distinct: int
    new: int
    words: int  # This is the number of distinct words.
    mean_length: float
    commonest: str
    repeats: int  # This is how often the most common caption occurs.

    @property
    def is_collapsed(self) -> bool:
        return self.repeats > max(1, self.items / 2)


def measure_diversity(sets: Mapping[str, Sequence[str]], training: Iterable[str]) -> dict[str, Diversity]:
    known = {" ".join(tokenize(caption)) for caption in training}
    measured = {}
    for name, captions in sets.items():
        sentences = [tokenize(caption) for caption in captions]
        lines = [" ".join(words) for words in sentences]
        counts = Counter(lines)
        [(commonest, repeats)] = counts.most_common(1)
        measured[name] = Diversity(
            items=len(lines),
            distinct=len(counts),
            new=sum(line not in known for line in lines),
            words=len({word for words in sentences for word in words}),
            mean_length=sum(map(len, sentences)) / len(lines),
            commonest=captions[lines.index(commonest)],
            repeats=repeats,
        )
    return measured

"""What the user typed: the command and its flags."""

from dataclasses import asdict, dataclass

from pipeline.corpus.subsets import Subset


@dataclass(frozen=True)
class Purpose:
    """What a command is for, which decides how it reads the data set and which defaults it starts from."""

    reads_captions: bool = True
    reads_footage: bool = False  # It reads every media file of a folder, and cuts the videos into shots.
    reads_speech: bool = False  # It reads the folder's sound files too.
    prefers_int8: bool = False  # It extracts in int8, unless the preset or the user chooses a precision.


@dataclass(frozen=True)
class Flags:
    """The flags that every command has. An empty or zero value means that the flag was left out."""

    dataset: str = ""
    media_dir: str = ""
    format: str = ""
    work_dir: str = "work"
    preset: str = ""
    set: str = ""
    init_from: str = ""
    limit: int = 0
    folds: int = 0
    fold: int = 0
    captioners: str = ""
    executor: str = "local"
    rerun: bool = False
    retry_failed: bool = False

    @property
    def subset(self) -> Subset:
        return Subset(self.limit, self.folds, self.fold)

    @property
    def is_trial(self) -> bool:
        """Whether the run trains on only a part of the data."""
        return bool(self.limit or self.folds)

    def as_arguments(self, **replaced: object) -> list[str]:
        """Return the arguments that make another command refer to the same run."""
        executor = "" if self.executor == "local" else self.executor
        values = asdict(self) | {"executor": executor, "rerun": False, "retry_failed": False} | replaced
        pairs = ((f"--{name.replace('_', '-')}", str(value)) for name, value in values.items() if value)
        return [argument for pair in pairs for argument in pair]

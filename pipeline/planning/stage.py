"""What a stage declares about itself, and what follows from that: its fingerprint and its output's folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.planning.config import RunConfig
from pipeline.planning.costs import Workload
from pipeline.runtime.errors import USER_ERRORS, PipelineError
from pipeline.storage.checksums import DamagedFile, damaged_files
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome, Record, load_record, read_record


class Part(NamedTuple):
    """An input of which a stage reads only one part, such as the training captions of a data set."""

    stage: "Stage"
    name: str  # The key of one of the record's partial hashes.


class Stage:
    """A step that makes one folder. The folder's name ends in a digest of all that the stage declares."""

    config: RunConfig
    command: str  # The command that names this stage in the log, and that --rerun does it again for.
    subdirectory: str  # The part of the work folder that holds its outputs.
    version = 1  # Raise it when the same settings and inputs would give another output.
    resumable = False  # Whether `make` can continue from what a killed attempt left.

    _record: Record | None = None
    _is_verified = False

    # What a stage declares.

    def label(self) -> str:
        """Return what tells this stage apart from others of its command, such as a captioner's name."""
        return ""

    def settings(self) -> Mapping[str, object]:
        """Return the settings that change the output, by the names that users know."""
        return {}

    def inputs(self) -> Sequence["Stage | Part"]:
        """Return the stages, or parts of them, whose outputs this stage reads."""
        return []

    def contents(self) -> Mapping[str, object]:
        """Return a digest of anything else that changes the output, by a phrase such as "the weights".

        It is called only once the inputs are done, and it may read files.
        """
        return {}

    def make(self, folder: Path) -> Outcome:
        raise NotImplementedError

    def workload(self) -> Workload:
        """Return how much work there is to do. By default, a stage takes as long as it did last time."""
        return Workload()

    # What follows from the declaration.

    @property
    def title(self) -> str:
        return f"{self.command} {self.label()}".strip()

    @cached_property
    def upstream(self) -> list["Stage"]:
        """The stages of the inputs, each once."""
        return list(dict.fromkeys(item.stage if isinstance(item, Part) else item for item in self.inputs()))

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """All that the output is made from. The inputs must be done."""
        hashes = [
            item.stage.record.partial_hashes[item.name] if isinstance(item, Part) else item.record.output_hash
            for item in self.inputs()
        ]
        declared = {"settings": dict(self.settings()), "inputs": hashes, "contents": dict(self.contents())}
        return {"version": self.version, **declared}

    @cached_property
    def identity(self) -> str:
        """A digest that needs no input to be done, and is equal for stages that will share their output."""
        return digest(self.title, self.settings(), [stage.identity for stage in self.upstream])

    def can_locate(self) -> bool:
        """Return whether the fingerprint, and with it the folder, can be computed now and cheaply."""
        return all(stage.find_record() for stage in self.upstream)

    @property
    def is_located(self) -> bool:
        """Whether the fingerprint has been computed already."""
        return "fingerprint" in vars(self)

    @property
    def folder(self) -> Path:
        return self.config.work_dir / self.subdirectory / self._folder_name(digest(self.fingerprint))

    def _folder_name(self, suffix: str) -> str:
        return f"{self.label()}-{suffix}" if self.label() else suffix

    def earlier_outputs(self) -> Iterator[tuple[Path, Record]]:
        """Yield the outputs that this stage has made under the same label, with any fingerprint."""
        pattern = self._folder_name("[0-9a-f]" * 12)
        for folder in sorted((self.config.work_dir / self.subdirectory).glob(pattern)):
            if (record := load_record(folder)) and record.stage == self.command:
                yield folder, record

    def detailed_changes(self, earlier_output: Path) -> list[str]:
        """Return what changed since an earlier output, where a stage can say more than its fingerprint."""
        return []

    @property
    def is_rerun(self) -> bool:
        return self.config.flags.rerun and self.config.command == self.command

    @property
    def rerun_token(self) -> str:
        return self.config.invocation if self.is_rerun else ""

    def find_record(self) -> Record | None:
        """Return the output's record if the stage is done, and neither --rerun nor --retry-failed undo it."""
        if self._record is None and self.can_locate() and (record := read_record(self.folder)):
            details, invocation = record.details, self.config.invocation
            must_retry = self.config.flags.retry_failed and details.get("retried") != invocation
            if self.rerun_token in ("", record.token) and not (must_retry and details.get("failed")):
                self._record = record
        return self._record

    @property
    def record(self) -> Record:
        if record := self.find_record():
            return record
        raise PipelineError(f"The output of {self.title} has disappeared. Run the same command again.")

    def is_done(self) -> bool:
        try:
            return self.find_record() is not None
        except USER_ERRORS:
            return False  # The stage meets the same error when it runs, and reports it then.

    def verify(self) -> None:
        """Check the output against its checksums. The files of a store are checked by whoever reads them."""
        if not self._is_verified:
            if damaged := damaged_files(self.folder, lambda name: ".zarr/" not in name):
                raise DamagedFile(f"{self.folder / damaged[0]} is damaged: it fails its checksum.")
            self._is_verified = True


def lineage(stages: Iterable[Stage]) -> list[Stage]:
    """Return the stages and all that they are made from, each once and after its own inputs."""
    ordered: dict[Stage, None] = {}

    def visit(stage: Stage) -> None:
        if stage not in ordered:
            for input_stage in stage.upstream:
                visit(input_stage)
            ordered[stage] = None

    for stage in stages:
        visit(stage)
    return list(ordered)

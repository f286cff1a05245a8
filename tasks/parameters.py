"""The types of the tasks' Luigi parameters."""

from pathlib import Path
from typing import Any

import luigi

from pipeline.runtime.errors import PipelineError


class PathParameter(luigi.Parameter):
    """A path, made absolute so that a task's id says which folder it means."""

    def normalize(self, x: Any) -> str:
        return str(Path(x).expanduser().absolute()) if x else ""


class RepeatedParameter(luigi.Parameter):
    """A comma-separated list, whose flag may be given more than once."""

    @classmethod
    def _parser_kwargs(cls, param_name: str, task_name: str | None = None) -> dict[str, Any]:
        return {**super()._parser_kwargs(param_name, task_name), "action": "append"}

    def parse(self, x: Any) -> str:
        return x if isinstance(x, str) else ",".join(x)


class CountParameter(luigi.IntParameter):
    """A number that is 0 if its flag is left out."""

    def __init__(self, flag: str, description: str) -> None:
        super().__init__(0, positional=False, description=description)
        self.flag = flag

    def parse(self, x: Any) -> int:
        try:
            return int(x)
        except ValueError:
            raise PipelineError(f"{self.flag} must be a whole number, not '{x}'.") from None


class ValueParameter(luigi.Parameter):
    """Any hashable value that one task passes to another, such as the run configuration."""

    def serialize(self, x: Any) -> str:
        return repr(x)

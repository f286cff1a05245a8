"""The kinds of Luigi parameter that the tasks' flags are."""

from pathlib import Path
from typing import Any

import luigi
from luigi.parameter import ParameterVisibility

from pipeline.runtime.errors import PipelineError


class PathParameter(luigi.Parameter):
    """A path, made absolute so that a task's id says which folder it means."""

    def normalize(self, x: Any) -> str:
        return str(Path(x).expanduser().absolute()) if x else ""

    def _warn_on_wrong_param_type(self, param_name: str, param_value: Any) -> None:
        """A Path is as good as a string."""


class RepeatedParameter(luigi.Parameter):
    """A list with commas, whose flag may be given more than once."""

    @classmethod
    def _parser_kwargs(cls, param_name: str, task_name: str | None = None) -> dict[str, Any]:
        return {**super()._parser_kwargs(param_name, task_name), "action": "append"}

    def parse(self, x: Any) -> str:
        return x if isinstance(x, str) else ",".join(x)


class CountParameter(luigi.IntParameter):
    def __init__(self, description: str) -> None:
        super().__init__(0, positional=False, description=description)

    def parse(self, x: Any) -> int:
        try:
            return int(x)
        except ValueError:
            raise PipelineError(f"'{x}' is no whole number, as --limit, --folds and --fold take.") from None


def internal(**options: Any) -> Any:
    return luigi.Parameter("", description="set by reelcap", visibility=ParameterVisibility.HIDDEN, **options)

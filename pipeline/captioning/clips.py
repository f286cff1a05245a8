"""Frames in, text out: the interface of a captioner that reads clips itself, such as a server."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

from models.captioners.clip_spec import ClipSpec
from models.captioners.registry import spec_class
from models.captioners.server_spec import SERVER
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.views import Source
from pipeline.runtime.errors import PipelineError
from pipeline.settings.plugins import short_names


class UnreadableFile(PipelineError):
    """One file cannot be captioned. The captioner can still be used for other files."""


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Turn a DecodeError in the block into an UnreadableFile that names the source."""
    try:
        yield
    except DecodeError as error:
        raise UnreadableFile(f"{source.path}: {error}") from error


class MediaClip(NamedTuple):
    source: Source
    category: str | None = None


class ClipCaptioner(Protocol):
    """A trained model with its backbones, or the class that a `ClipSpec` names. Its prompt is a setting."""

    def caption_clips(self, clips: Sequence[MediaClip]) -> Iterable[str | PipelineError]:
        """Yield a caption or an error for each clip, in order.

        A yielded error fails only its clip, and a raised one stops the command.
        """

    def fingerprint(self) -> str:
        """Return a text that changes whenever the same clip could get a different caption."""

    def close(self) -> None:
        """Release any process or connection."""


def create_captioner(spec: ClipSpec) -> ClipCaptioner:
    return resolve_name(spec.network)(spec)


def named_clip_captioner(typed: str, has_model: bool, has_server: bool) -> str:
    """Load the plug-ins of --captioner, and return the clip captioner that it or --server names, or ""."""
    names = [name for name in short_names("captioner", typed) if issubclass(spec_class(name), ClipSpec)]
    names += [SERVER] if has_server and SERVER not in names else []
    if len(names) > 1:
        raise PipelineError(f"Both {names[0]} and {names[1]} are named as the captioner. Choose one of them.")
    if names and has_model:
        raise PipelineError(f"The captioner {names[0]} does not use a model folder. Leave out --model.")
    return names[0] if names else ""


def server_assignments(url: str, model: str) -> list[str]:
    """Return the settings that --server and --server-model stand for."""
    if model and not url:
        raise PipelineError("--server-model names a model of --server. Give the server's address too.")
    return [f"{SERVER}.{name}={value}" for name, value in (("url", url), ("model", model)) if value]


def check_has_model(name: str) -> None:
    """Refuse a clip captioner in a command that only trains models."""
    if issubclass(spec_class(name), ClipSpec):
        raise PipelineError(f"{name} has no model to train. Run Predict, Score or RunAll with it.")

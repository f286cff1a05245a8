"""The settings of `server`, the captioner that asks a model behind OpenAI's chat API."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from models.captioners.clip_spec import ClipSpec
from models.captioners.spec import setting

SERVER = "server"
KEY_VARIABLE = "REELCAP_API_KEY"
# An address is stored with a run, so it may hold no user name, password or query.
URL_FORM = (
    r"(https?://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?(/[^\s?#@]*)?)?",
    f"Write an address such as http://localhost:11434/v1, and put any key in {KEY_VARIABLE}.",
)
CONNECTION_SETTINGS = ("url", "concurrency", "timeout")  # They do not change a model's captions.


@dataclass(frozen=True, kw_only=True)
class ServerSpec(ClipSpec):
    network = "pipeline.captioning.server:ServerCaptioner"

    url: str = setting("", "Address of the server, such as http://localhost:11434/v1", form=URL_FORM)
    model: str = setting("", "The server's name for the model; empty takes its only one")
    frames: int = setting(4, "Number of evenly spaced frames in a request", least=1, most=64)
    frame_size: int = setting(512, "Most pixels along a frame's longer side", least=16, most=4096)
    max_tokens: int = setting(1024, "Most tokens in an answer, with its reasoning", least=1, most=1_000_000)
    concurrency: int = setting(4, "Requests that run side by side", least=1, most=256)
    timeout: float = setting(300.0, "Seconds to wait for an answer", least=0.1, most=86_400)

    def values_for(self, phases: Collection[str] | None = None) -> dict[str, Any]:
        values = super().values_for(phases)
        return {name: value for name, value in values.items() if name not in CONNECTION_SETTINGS}

    def check(self) -> str:
        return "" if self.url else "it has no address. Set server.url, as in http://localhost:11434/v1"

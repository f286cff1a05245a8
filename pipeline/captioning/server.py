"""The captioner that sends each clip's frames to a model behind a server."""

import base64
import io
import re
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from models.captioners.server_spec import ServerSpec
from models.captioners.vlm_sentences import shorten
from pipeline.captioning.clips import MediaClip
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.stills import decode_stills
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest, read_json, write_json
from pipeline.storage.user_cache import user_cache

if TYPE_CHECKING:
    from openai.types.chat.chat_completion import Choice

    from pipeline.captioning.chat import ChatClient

PROMPT = (
    "Write a caption for {subject} in one short sentence. Say only what is clearly visible, and guess no "
    "name, place or sound. Answer with the caption alone."
)
ONE_IMAGE, SEVERAL_IMAGES = "this picture", "the video clip that these frames are from"
MAX_FAILURES_IN_A_ROW = 10
# A chat template may open the block itself, so that the answer has only its end.
REASONING = re.compile(r"\A.*(</(think|thinking|thought|reasoning)>|◁/think▷|\[/THINK\])", re.DOTALL)
UNFINISHED_REASONING = re.compile(r"(<(think|thinking|thought|reasoning)>|◁think▷|\[THINK\]).*", re.DOTALL)
ANSWER_MARKS = re.compile(r"</?answer>|<\|(begin|end)_of_box\|>")
REFUSAL = re.compile(
    r"(I['’]m |I am )?sorry,|I (can['’]t|cannot|won['’]t|am unable|['’]m unable)|I['’]m unable", re.I
)


def caption_in(choice: "Choice") -> str | PipelineError:
    """Return the caption in an answer, without its reasoning or an unfinished last sentence."""
    content, is_cut_off = choice.message.content, choice.finish_reason == "length"
    text = UNFINISHED_REASONING.sub("", REASONING.sub("", content if isinstance(content, str) else ""))
    text = " ".join(ANSWER_MARKS.sub("", text).split())
    if choice.message.refusal or choice.finish_reason == "content_filter" or REFUSAL.match(text):
        return PipelineError(
            f"the model refused: {(choice.message.refusal or text or 'no reason given')[:200]}"
        )
    if not text:
        cause = "used all its tokens on reasoning; raise server.max_tokens" if is_cut_off else "said nothing"
        return PipelineError(f"the model {cause}")
    # The space shows that a final period ends a sentence, and the limit keeps out a word that may be cut.
    return shorten(f"{text} ", len(text) - text[-1].isalnum()) if is_cut_off else text


def image_part(image: Image.Image) -> dict[str, Any]:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=90)
    url = "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


class ServerCaptioner:
    def __init__(self, spec: ServerSpec) -> None:
        self.spec, self.model = spec, spec.model
        self.client: ChatClient | None = None
        self.decoder, self.decoding = DecoderProcess(), threading.Lock()
        self.fault: PipelineError | None = None  # Once this is set, no further request is made.
        self.failures_in_a_row = 0

    def fingerprint(self) -> str:
        return digest(PROMPT, self.spec.values_for())

    def close(self) -> None:
        self.decoder.close()
        if self.client:
            self.client.close()

    def connect(self) -> "ChatClient":
        from pipeline.captioning.chat import ChatClient  # The library takes a second to import.

        self.client = self.client or ChatClient(self.spec)
        self.model = self.model or self.client.model_name()
        return self.client

    def caption_clips(self, clips: Sequence[MediaClip]) -> Iterator[str | PipelineError]:
        finished, following = {}, 0
        for index, output in self.as_finished(clips):
            finished[index] = output
            while following in finished:
                yield finished.pop(following)
                following += 1

    def as_finished(self, clips: Sequence[MediaClip]) -> Iterator[tuple[int, str | PipelineError]]:
        """Yield each clip's index and output as it arrives. A fault is raised after the answers under way."""
        if not clips:
            return
        self.connect()
        # Unlike an executor's threads, this pool's do not keep the program from ending at Ctrl-C.
        with ThreadPool(self.spec.concurrency) as pool:
            outputs = pool.imap_unordered(
                lambda index: (index, self._caption(clips[index])), range(len(clips))
            )
            yield from ((index, output) for index, output in outputs if output is not None)
        if self.fault:
            raise self.fault

    def _caption(self, clip: MediaClip) -> str | PipelineError | None:
        from pipeline.captioning.chat import RequestFailed, ServerError

        try:
            with self.decoding:
                if self.fault:
                    return None
                frames = decode_stills(self.decoder, clip.source, self.spec.frames, self.spec.frame_size)
            prompt = self.spec.prompt or PROMPT.format(
                subject=SEVERAL_IMAGES if len(frames) > 1 else ONE_IMAGE
            )
            content = [*map(image_part, frames.values()), {"type": "text", "text": prompt}]
            choice = self.connect().ask(self.model, content)
        except DecodeError as error:
            return error
        except RequestFailed as error:
            self.failures_in_a_row += 1
            if self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                self.fault = ServerError(
                    f"{MAX_FAILURES_IN_A_ROW} requests in a row failed. The last: {error}"
                )
            return error
        except ServerError as error:
            self.fault = self.fault or error
            return None
        self.failures_in_a_row = 0
        return caption_in(choice)


def _last_model_file(spec: ServerSpec) -> Path:
    return user_cache("servers") / f"{digest(spec.url)}.json"


def last_model(spec: ServerSpec) -> str:
    """Return the only model that the server had when it was last asked, so that planning need not ask."""
    return str((read_json(_last_model_file(spec)) or {}).get("model", ""))


def check_server(spec: ServerSpec) -> PipelineError | None:
    """Ask the server for its models, and return the fault if there is one. No frame is sent."""
    from pipeline.captioning.chat import ChatClient, ServerError

    client = ChatClient(spec)
    try:
        model = client.model_name()
    except ServerError as error:
        return error
    finally:
        client.close()
    if not spec.model:
        _last_model_file(spec).parent.mkdir(parents=True, exist_ok=True)
        write_json(_last_model_file(spec), {"model": model})
    return None

"""A pretrained vision-language model, split at its connector.

The vision half is a backbone like any other. The language half is stored in the backbone's folder, as a
causal language model that `transformers` loads, for the captioner `vlm`.
"""

import json
import re
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from safetensors.torch import save_file

from models.backbones.card import CONFIG_FILE, LANGUAGE_FOLDER, language_digest
from models.backbones.checkpoints import Checkpoint, rename_keys
from models.backbones.family import Network
from models.backbones.registry import BackboneSpec
from models.errors import ModelError

TEMPLATE_FILE = "template.json"  # A language half has this file if its template is not its family's.
PROMPT, ANSWER = "reelcap-prompt", "reelcap-answer"  # These placeholders show where a template puts each.


@dataclass(frozen=True, kw_only=True)
class ChatTemplate:
    """The parts of a conversation in their order. `image_token` is what a frame's tokens replace."""

    opening: str
    before_frame: str
    image_token: str
    after_frame: str
    before_prompt: str = ""
    closing: str
    before_answer: str = " "
    end_token: str


def read_template(folder: Path, default: ChatTemplate) -> ChatTemplate:
    """Return the template that is stored with a language half, or else its family's default."""
    file = folder / TEMPLATE_FILE
    return ChatTemplate(**json.loads(file.read_bytes())) if file.exists() else default


def _template_of_model(folder: Path, tokenizer: Any, default: ChatTemplate) -> ChatTemplate:
    """Return the parts of the Jinja template in a model's files, or the default if they have none."""
    question = [{"type": "image"}, {"type": "image"}, {"type": "text", "text": PROMPT}]
    chat = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
    ]
    try:
        file = folder / "chat_template.json"  # The tokenizer has read a template in any other file.
        jinja = json.loads(file.read_bytes())["chat_template"] if file.exists() else None
        if not (jinja or tokenizer.chat_template):
            return default
        # transformers renders a template in Jinja's sandbox, so the template cannot run code.
        options = {"chat_template": jinja, "tokenize": False}
        asked = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, **options)
        answered = tokenizer.apply_chat_template(chat, **options)
    except Exception as error:  # A template can raise any type of exception.
        raise ModelError(f"its chat template cannot be rendered ({str(error)[:200]}).") from error

    image = re.escape(default.image_token)
    parts = re.fullmatch(rf"(.*?){image}(.*?){image}\2(.*){PROMPT}(.+)", asked, re.DOTALL)
    answer = re.match(rf"{re.escape(asked)}(.*){ANSWER}\s*(\S+)", answered, re.DOTALL)
    if not (parts and answer):
        raise ModelError("its chat template does not put images, a prompt and an answer in that order.")
    return replace(
        default,
        opening=parts[1],
        after_frame=default.after_frame + parts[2],
        before_prompt=parts[3],
        closing=parts[4],
        before_answer=answer[1],
        end_token=answer[2],
    )


class VisionHalf(Network):
    """The base class of a family of vision-language models. Its layer `grid` has a frame's tokens."""

    model_types: ClassVar[tuple[str, ...]]  # These are the names that config.json may give.
    language_names: ClassVar[dict[str, str]]  # This renames a checkpoint's keys for the language model.
    template: ClassVar[ChatTemplate]  # A model's own chat template takes precedence over this one.

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        assert spec.folder, "The network's sizes are stored with its weights."
        self.config: dict[str, Any] = json.loads((spec.folder / CONFIG_FILE).read_bytes())


def write_language_half(family: type[VisionHalf], checkpoint: Checkpoint, folder: Path) -> str:
    """Write the model's configuration and its language half into a backbone's folder, and return a digest."""
    assert checkpoint.folder
    language = folder / LANGUAGE_FOLDER
    if checkpoint.card:
        checkpoint.card.check_language(checkpoint.folder)
        shutil.copyfile(checkpoint.folder / CONFIG_FILE, folder / CONFIG_FILE)
        shutil.copytree(checkpoint.folder / LANGUAGE_FOLDER, language, copy_function=shutil.copyfile)
    else:
        _split(family, checkpoint, folder)
    return language_digest(folder)


def _split(family: type[VisionHalf], checkpoint: Checkpoint, folder: Path) -> None:
    from transformers import AutoConfig, AutoTokenizer

    assert checkpoint.folder
    if (model_type := checkpoint.config.get("model_type")) not in family.model_types:
        raise ModelError(
            f"its config.json has the model_type {model_type!r}, not {' or '.join(family.model_types)}."
        )
    try:
        config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
    except Exception as error:  # transformers and tokenizers raise many types.
        raise ModelError(f"its configuration or tokenizer cannot be read ({str(error)[:200]}).") from error
    template = _template_of_model(checkpoint.folder, tokenizer, family.template)
    if template.end_token not in tokenizer.get_vocab():
        raise ModelError(f"it has no tokenizer that knows {template.end_token}. Copy tokenizer.json too.")

    keys = [key for key in checkpoint.tensors if key.startswith(family.unused_keys)]
    tensors = rename_keys({key: checkpoint.tensors[key] for key in keys}, family.language_names)
    config.text_config.tie_word_embeddings = "lm_head.weight" not in tensors
    config.text_config.save_pretrained(folder / LANGUAGE_FOLDER)
    tokenizer.backend_tokenizer.save(str(folder / LANGUAGE_FOLDER / "tokenizer.json"))
    save_file(tensors, folder / LANGUAGE_FOLDER / "model.safetensors", {"format": "pt"})
    if template != family.template:
        (folder / LANGUAGE_FOLDER / TEMPLATE_FILE).write_bytes(json.dumps(asdict(template)).encode())
    config.name_or_path = ""  # The folder may be shared, so it must not hold a local path.
    config.to_json_file(folder / CONFIG_FILE, use_diff=False)  # The defaults are written too.

"""A pretrained causal language model with its tokenizer and chat template, whichever engine runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from models.backbones.card import HOW_TO_FIX, LANGUAGE_FOLDER
from models.backbones.family import family_of
from models.backbones.registry import find_backbone
from models.backbones.vision_language import VisionHalf, read_template
from models.errors import ModelError


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers and tokenizers raise many types.
        raise ModelError(f"{folder} cannot be loaded ({str(error)[:200]}). {HOW_TO_FIX}") from error


class LanguageModel(nn.Module):
    """The language half in a fetched backbone's folder. A subclass loads the network and runs it."""

    context: int  # The most tokens in a sequence.
    vocabulary_size: int
    has_adapter = False

    def __init__(self, backbone: str, folder: Path) -> None:
        super().__init__()
        family, self.folder = family_of(find_backbone(backbone)), folder / LANGUAGE_FOLDER
        assert issubclass(family, VisionHalf)
        with loading(self.folder):
            self.tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
            template = read_template(self.folder, family.template)

        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        texts = (template.opening, template.before_frame, template.after_frame, template.before_prompt)
        self.template_ids = [self.encode(text) for text in (*texts, template.closing)]
        self.last_of_template, self.before_answer = self.template_ids[-1][-1], template.before_answer
        [self.end] = self.encode(template.end_token)
        self.tokenizer.encode_special_tokens = True  # A special token's name in a user's text stays text.

    def encode(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()  # A command line may hold bytes that are not UTF-8.
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def answer(self, caption: str) -> list[int]:
        """Return the tokens that follow the template, including the end token."""
        return [*self.encode(self.before_answer + caption), self.end]

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """The text of each token that the model has an output for. That of a special token is empty."""
        special, tokens = self.tokenizer.get_added_tokens_decoder(), range(self.vocabulary_size)
        return tuple(self.tokenizer.decode_batch([[] if token in special else [token] for token in tokens]))

    def template(self, prompt: str) -> list[Tensor]:
        """Return the embeddings (token, width) before all frames, before each, after each and after all."""
        *marks, before_prompt, closing = self.template_ids
        parts = [*marks, before_prompt + self.encode(prompt) + closing]
        return [self.embed(torch.tensor(ids, dtype=torch.long, device=self.device)) for ids in parts]

    @property
    def device(self) -> torch.device:
        raise NotImplementedError

    def embed(self, tokens: Tensor) -> Tensor:
        raise NotImplementedError

    def new_cache(self) -> Any:
        """Return an empty cache of keys and values. Its `batch_select_indices` keeps some of its rows."""
        raise NotImplementedError

    def forward(self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Any = None) -> Tensor:
        """Return the last layer's states, and add the new tokens to the cache.

        `mask` is (batch, new token, cached and new token), and True where a token attends to another.
        """
        raise NotImplementedError

    def logits(self, states: Tensor) -> Tensor:
        raise NotImplementedError

    @contextmanager
    def generating(self, with_adapter: bool, in_bfloat16: bool) -> Iterator[None]:
        """Prepare the network for generation. An exported network is prepared already."""
        yield

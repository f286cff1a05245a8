"""A pretrained causal language model with its tokenizer and chat template, on `transformers` and `peft`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM
from transformers.utils import logging as transformers_logging

from models.backbones.card import HOW_TO_FIX, LANGUAGE_FOLDER
from models.backbones.family import family_of
from models.backbones.registry import find_backbone
from models.backbones.vision_language import VisionHalf, read_template
from models.errors import ModelError

# Before this release, the fused attention of MPS misread a mask that all heads share (pytorch#184180).
MPS_ATTENTION_FIXED = "2.13"
# cuDNN's attention is left out. It can corrupt generation (pytorch#193893) and give NaN gradients (#196678).
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attention_for(device: torch.device) -> str:
    """Return the implementation of attention in `transformers` that is correct on this device."""
    return "eager" if device.type == "mps" and torch.__version__ < MPS_ATTENTION_FIXED else "sdpa"


class LanguageModel(nn.Module):
    """The language half in a fetched backbone's folder. Its pretrained weights are frozen."""

    def __init__(self, backbone: str, folder: Path) -> None:
        super().__init__()
        family, folder = family_of(find_backbone(backbone)), folder / LANGUAGE_FOLDER
        assert issubclass(family, VisionHalf)
        self.attention = "sdpa"
        transformers_logging.disable_progress_bar()
        try:
            self.model: Any = AutoModelForCausalLM.from_pretrained(
                folder,
                dtype=torch.float32,
                attn_implementation=self.attention,
                use_safetensors=True,
                trust_remote_code=False,
                use_kernels=False,  # Otherwise it would download code from the hub on a GPU.
            ).requires_grad_(False)
            self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            template = read_template(folder, family.template)
        except Exception as error:  # transformers and tokenizers raise many types.
            raise ModelError(f"{folder} cannot be loaded ({str(error)[:200]}). {HOW_TO_FIX}") from error
        self.has_adapter = False

        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        texts = (template.opening, template.before_frame, template.after_frame, template.before_prompt)
        self.template_ids = [self.encode(text) for text in (*texts, template.closing)]
        self.last_of_template, self.before_answer = self.template_ids[-1][-1], template.before_answer
        [self.end] = self.encode(template.end_token)
        self.tokenizer.encode_special_tokens = True  # A special token's name in a user's text stays text.

    def add_adapter(self, rank: int) -> None:
        """Give every linear layer but the output's a LoRA adapter, which changes nothing until it learns."""
        from peft import LoraConfig, inject_adapter_in_model  # The import takes seconds.

        inject_adapter_in_model(
            LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), self.model
        )
        self.has_adapter = True

    @contextmanager
    def without_adapter(self) -> Iterator[None]:
        layers: list[Any] = [layer for layer in self.model.modules() if hasattr(layer, "lora_A")]
        for layer in layers:
            layer.enable_adapters(False)
        try:
            yield
        finally:
            for layer in layers:
                layer.enable_adapters(True)

    @contextmanager
    def frozen_weights_in(self, dtype: torch.dtype) -> Iterator[None]:
        """Cast the frozen linear layers once. Autocast would cast them again for each token."""
        layers = (layer for layer in self.model.modules() if isinstance(layer, nn.Linear))
        weights = {layer: layer.weight for layer in layers if not layer.weight.requires_grad}
        try:
            for layer, weight in weights.items():
                layer.weight = nn.Parameter(weight.to(dtype), requires_grad=False)
            yield
        finally:
            for layer, weight in weights.items():
                layer.weight = weight

    def encode(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()  # A command line may hold bytes that are not UTF-8.
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def answer(self, caption: str) -> list[int]:
        """Return the tokens that follow the template, including the end token."""
        return [*self.encode(self.before_answer + caption), self.end]

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """The text of each token that the model has an output for. That of a special token is empty."""
        special = self.tokenizer.get_added_tokens_decoder()
        tokens = range(self.model.get_output_embeddings().out_features)
        return tuple(self.tokenizer.decode_batch([[] if token in special else [token] for token in tokens]))

    def template(self, prompt: str) -> list[Tensor]:
        """Return the embeddings (token, width) before all frames, before each, after each and after all."""
        *marks, before_prompt, closing = self.template_ids
        parts = [*marks, before_prompt + self.encode(prompt) + closing]
        return [self.embed(torch.tensor(ids, dtype=torch.long, device=self.model.device)) for ids in parts]

    def embed(self, tokens: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(tokens)

    def forward(self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Any = None) -> Tensor:
        """Return the last layer's states.

        `mask` is (batch, new token, cached and new token), and True where a token attends to another.
        """
        if (attention := attention_for(embeddings.device)) != self.attention:
            self.model.set_attn_implementation(attention)
            self.attention = attention
        if attention == "eager":  # Eager attention adds the mask to its scores.
            mask = torch.where(mask, 0.0, torch.finfo(torch.float32).min)
        # The arguments are positional, since the cache's has different names in releases of transformers.
        arguments = (None, mask[:, None], positions, cache, embeddings)
        with sdpa_kernel(ATTENTION_BACKENDS):
            return self.model.base_model(*arguments, use_cache=cache is not None).last_hidden_state

    def logits(self, states: Tensor) -> Tensor:
        return self.model.get_output_embeddings()(states)

"""The language half in PyTorch, on `transformers` and `peft`. It trains, and runs on any device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM, DynamicCache
from transformers.utils import logging as transformers_logging

from models.backbones.card import BackboneCard
from models.captioners.language_model import LanguageModel, loading

# Before this release, the fused attention of MPS misread a mask that all heads share (pytorch#184180).
MPS_ATTENTION_FIXED = "2.13"
# cuDNN's attention is left out. It can corrupt generation (pytorch#193893) and give NaN gradients (#196678).
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attention_for(device: torch.device) -> str:
    """Return the implementation of attention in `transformers` that is correct on this device."""
    return "eager" if device.type == "mps" and torch.__version__ < MPS_ATTENTION_FIXED else "sdpa"


class TorchLanguageModel(LanguageModel):
    """Its pretrained weights are frozen."""

    def __init__(self, backbone: str, folder: Path) -> None:
        super().__init__(backbone, folder)
        BackboneCard.load(folder).check_language(folder)
        self.attention = "sdpa"
        transformers_logging.disable_progress_bar()
        with loading(self.folder):
            self.model: Any = AutoModelForCausalLM.from_pretrained(
                self.folder,
                dtype=torch.float32,
                attn_implementation=self.attention,
                use_safetensors=True,
                trust_remote_code=False,
                use_kernels=False,  # Otherwise it would download code from the hub on a GPU.
            ).requires_grad_(False)
        self.context = self.model.config.max_position_embeddings
        self.vocabulary_size = self.model.get_output_embeddings().out_features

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

    @contextmanager
    def generating(self, with_adapter: bool, in_bfloat16: bool) -> Iterator[None]:
        with ExitStack() as stack:
            if in_bfloat16:
                stack.enter_context(self.frozen_weights_in(torch.bfloat16))
            if not with_adapter:
                stack.enter_context(self.without_adapter())
            yield

    @property
    def device(self) -> torch.device:
        return self.model.device

    def new_cache(self) -> DynamicCache:
        return DynamicCache()

    def embed(self, tokens: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(tokens)

    def forward(self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Any = None) -> Tensor:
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

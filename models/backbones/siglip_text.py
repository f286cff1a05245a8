"""SigLIP's text tower, which embeds a sentence in the space of that backbone's pooled vectors."""

import re
from functools import partial
from typing import Any

import torch
from timm.layers import get_act_layer
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from models.backbones.checkpoints import differences, rename_keys
from models.backbones.siglip_names import timm_names
from models.errors import ModelError
from models.tensors import Tensors

HEAD_WIDTH = 64
TEXT_NAMES = {
    r"^text_model\.": "",
    r"^embeddings\.token_embedding\.weight$": "token_embed",
    r"^final_layer_norm\.": "norm.",
    r"^head\.": "projection.",
}


class SiglipText(nn.Module):
    """The text tower. It was trained on 64 tokens with no padding mask, and outputs the last token."""

    def __init__(self, checkpoint: Tensors) -> None:
        super().__init__()
        text = {k: v.float() for k, v in checkpoint.items() if re.match(r"text_model\.(?!.*position_ids)", k)}
        tensors = timm_names(rename_keys(text, TEXT_NAMES))
        if "token_embed" not in tensors or "pos_embed" not in tensors:
            raise ModelError("it has no text tower.")
        width, depth = tensors["pos_embed"].shape[-1], sum(key.endswith("qkv.weight") for key in tensors)
        norm = partial(nn.LayerNorm, eps=1e-6)
        layers: dict[str, Any] = {"act_layer": get_act_layer("gelu_tanh"), "norm_layer": norm}
        block = partial(Block, width, width // HEAD_WIDTH, qkv_bias=True, **layers)
        with torch.device("meta"):
            self.token_embed = nn.Parameter(torch.empty(tensors["token_embed"].shape))
            self.pos_embed = nn.Parameter(torch.empty(tensors["pos_embed"].shape))
            self.blocks = nn.Sequential(*(block() for _ in range(depth)))
            self.norm, self.projection = norm(width), nn.Linear(width, width)
        if faults := differences(tensors, self.state_dict()):
            raise ModelError(f"the keys of its text tower do not fit the network: {faults}.")
        # SigLIP 2 has 256,000 tokens, whose table is most of the network.
        self.load_state_dict(tensors | {"token_embed": tensors["token_embed"].half()}, assign=True)

    def forward(self, tokens: Tensor) -> Tensor:
        """Embed tokens of (sentence, token) as (sentence, width)."""
        last: Any = self.blocks[-1]
        states = self.blocks[:-1](self.token_embed[tokens].float() + self.pos_embed)
        final = (states + last.attn(last.norm1(states)))[:, -1]  # Only the last token is needed from here.
        return self.projection(self.norm(final + last.mlp(last.norm2(final))))

"""SigLIP's image encoder (Zhai et al., 2023), from Google's checkpoint on the hub."""

import timm
from torch import Tensor
from torch.nn import functional

from models.backbones.family import Network
from models.backbones.registry import BackboneSpec
from models.backbones.siglip_names import timm_names
from models.tensors import Tensors


class Siglip(Network):
    """The pooled vector is the one that was trained to match a text's, and the grid is the patch tokens."""

    unused_keys = ("text_model.", "logit_")

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.body = timm.create_model(spec.architecture, num_classes=0, act_layer="gelu_tanh")

    def translate(self, tensors: Tensors) -> Tensors:
        tensors = timm_names(tensors)
        for suffix in ("weight", "bias"):
            if (joined := tensors.pop(f"attn_pool.in_proj_{suffix}", None)) is not None:
                query, key_and_value = joined.tensor_split([len(joined) // 3])
                tensors |= {f"attn_pool.q.{suffix}": query, f"attn_pool.kv.{suffix}": key_and_value}
        return tensors

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        # As in SigLIP's own code, a margin too narrow for another patch is ignored.
        patches = self.body.patch_embed.proj(images)  # (batch, width, rows, columns)
        size = patches.shape[2:]
        trained = self.body.pos_embed.transpose(1, 2).unflatten(2, self.body.patch_embed.grid_size)
        patches = patches + functional.interpolate(trained, size, mode="bicubic")
        tokens = self.body.norm(self.body.blocks(patches.flatten(2).transpose(1, 2)))
        return {"pooled": self.body.attn_pool(tokens), "grid": tokens.unflatten(1, size)}

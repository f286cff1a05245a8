"""SigLIP's image encoder (Zhai et al., 2023), from Google's checkpoint on the hub."""

import timm
from torch import Tensor
from torch.nn import functional

from models.backbones.checkpoints import join_keys, rename_keys
from models.backbones.family import Network
from models.backbones.registry import BackboneSpec
from models.tensors import Tensors

HUB_NAMES = {
    r"^vision_model\.": "",
    r"^embeddings\.position_embedding\.weight$": "pos_embed",
    r"^embeddings\.patch_embedding\.": "patch_embed.proj.",
    r"^encoder\.layers\.": "blocks.",
    r"\.self_attn\.": ".attn.",
    r"\.layer_norm(\d)\.": r".norm\1.",
    r"^post_layernorm\.": "norm.",
    r"^head\.probe$": "attn_pool.latent",
    r"^head\.layernorm\.": "attn_pool.norm.",
    r"^head\.(attention\.)?": "attn_pool.",
    r"\.out_proj\.": ".proj.",
}


def timm_names(tensors: Tensors) -> Tensors:
    """Rename and reshape a SigLIP encoder's tensors to fit timm's vision transformer."""
    tensors = join_keys(rename_keys(tensors, HUB_NAMES), ("q_proj", "k_proj", "v_proj"), "qkv")
    if "pos_embed" in tensors and tensors["pos_embed"].ndim == 2:
        tensors["pos_embed"] = tensors["pos_embed"][None]
    return tensors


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

"""The names of a SigLIP encoder's tensors on the hub, and in timm's vision transformer."""

from models.backbones.checkpoints import join_keys, rename_keys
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

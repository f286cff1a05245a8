"""X-CLIP's video encoder (Ni et al., 2022): CLIP's ViT with attention across frames, trained on Kinetics."""

from functools import partial

import torch
from timm.layers import Attention, get_act_layer
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from models.backbones.checkpoints import join_keys, rename_keys
from models.backbones.family import Network
from models.backbones.registry import BackboneSpec
from models.tensors import Tensors

FRAMES, PATCH, SIDE = 8, 32, 7  # SIDE is the number of patches along a side in training.
WIDTH, HEADS, DEPTH = 768, 12, 12
VIDEO_WIDTH, VIDEO_HEADS = 512, 8

HUB_NAMES = {
    r"^vision_model\.(embeddings\.)?": "",
    r"^position_embedding\.weight$": "position_embedding",
    r"^encoder\.layers\.": "blocks.",
    r"^mit\.encoder\.layers\.0\.": "integration.",
    r"^mit\.position_embedding$": "time_embedding",
    r"\.self_attn\.": ".attn.",
    r"\.layer_norm(\d)\.": r".norm\1.",
    r"\.out_proj\.": ".proj.",
}
LayerNorm = partial(nn.LayerNorm, eps=1e-5)


class ClipBlock(Block):
    def __init__(self, width: int, heads: int) -> None:
        activation = get_act_layer("quick_gelu")
        super().__init__(width, heads, qkv_bias=True, act_layer=activation, norm_layer=LayerNorm)  # type: ignore[arg-type]


class CrossFrameBlock(ClipBlock):
    """Each frame's class token sends a message to the others. A frame then attends to what it received."""

    def __init__(self) -> None:
        super().__init__(WIDTH, HEADS)
        self.message_fc = nn.Linear(WIDTH, WIDTH)
        self.message_ln = LayerNorm(WIDTH)
        self.message_attn = Attention(WIDTH, HEADS, qkv_bias=True)

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        messages = self.message_fc(tokens[:, 0]).reshape(-1, FRAMES, WIDTH)
        messages = messages + self.message_attn(self.message_ln(messages))
        with_message = torch.cat([tokens, messages.reshape(-1, 1, WIDTH)], 1)
        tokens = tokens + self.attn(self.norm1(with_message))[:, :-1]
        return tokens + self.mlp(self.norm2(tokens))


class XClip(Network):
    """The pooled vector is the video's embedding. The grid is what X-CLIP's text prompts attend to."""

    unused_keys = ("text_", "logit_scale", "prompts_generator.", "position_ids")

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.body = body = nn.Module()
        body.patch_embedding = nn.Conv2d(3, WIDTH, PATCH, PATCH, bias=False)
        body.class_embedding = nn.Parameter(0.02 * torch.randn(WIDTH))
        body.position_embedding = nn.Parameter(0.02 * torch.randn(1 + SIDE**2, WIDTH))
        body.pre_layernorm, body.post_layernorm = LayerNorm(WIDTH), LayerNorm(WIDTH)
        body.blocks = nn.Sequential(*(CrossFrameBlock() for _ in range(DEPTH)))
        body.visual_projection = nn.Linear(WIDTH, VIDEO_WIDTH, bias=False)
        body.time_embedding = nn.Parameter(0.02 * torch.randn(1, FRAMES, VIDEO_WIDTH))
        body.integration = ClipBlock(VIDEO_WIDTH, VIDEO_HEADS)  # This transformer integrates the frames.
        body.prompts_visual_layernorm = LayerNorm(WIDTH)
        body.prompts_visual_projection = nn.Parameter(0.02 * torch.randn(WIDTH, VIDEO_WIDTH))

    def translate(self, tensors: Tensors) -> Tensors:
        return join_keys(rename_keys(tensors, HUB_NAMES), ("q_proj", "k_proj", "v_proj"), "qkv")

    def unmet_need(self, frames: int, height: int, width: int) -> str:
        return "" if frames == FRAMES else f"clips of {FRAMES} frames"

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        body = self.body
        patches = body.patch_embedding(clips.transpose(1, 2).flatten(0, 1))  # (frame, width, rows, columns)
        size = patches.shape[2:]
        trained = body.position_embedding[1:].T.reshape(1, WIDTH, SIDE, SIDE)
        patches = patches + functional.interpolate(trained, size, mode="bicubic")
        first = (body.class_embedding + body.position_embedding[0]).expand(len(patches), 1, -1)
        tokens = body.blocks(body.pre_layernorm(torch.cat([first, patches.flatten(2).transpose(1, 2)], 1)))

        tokens = tokens.unflatten(0, (-1, FRAMES))  # (batch, time, token, width)
        frames = body.visual_projection(body.post_layernorm(tokens[:, :, 0]))
        pooled = (frames + body.integration(frames + body.time_embedding)).mean(1)
        grid = body.prompts_visual_layernorm(tokens[:, :, 1:]).mean(1) @ body.prompts_visual_projection
        return {"pooled": pooled, "grid": grid.unflatten(1, size)}

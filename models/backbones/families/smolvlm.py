"""SmolVLM and SmolVLM2 (Marafioti et al., 2025): a SigLIP encoder, pixel shuffle and a linear connector."""

from torch import Tensor, nn

from models.backbones.calibration import CalibrationPass
from models.backbones.card import Preprocessing
from models.backbones.checkpoints import Checkpoint, rename_keys
from models.backbones.int8 import FusedAttention
from models.backbones.registry import BackboneSpec
from models.backbones.siglip_names import timm_names
from models.backbones.token_merging import assign_tokens, merge, unmerge
from models.backbones.vision_language import ChatTemplate, VisionHalf
from models.tensors import Tensors


class SmolVlm(VisionHalf):
    model_types = ("smolvlm", "idefics3")
    unused_keys = ("model.text_model.", "lm_head.")
    language_names = {r"^model\.text_model\.": "model."}
    template = ChatTemplate(
        opening="<|im_start|>User:",
        before_frame="<fake_token_around_image><global-img>",
        image_token="<image>",
        after_frame="<fake_token_around_image>",
        closing="<end_of_utterance>\nAssistant:",
        end_token="<end_of_utterance>",
    )

    def __init__(self, spec: BackboneSpec) -> None:
        from timm.models.vision_transformer import VisionTransformer  # Reading `template` does without it.

        super().__init__(spec)
        vision, self.shuffle = self.config["vision_config"], self.config["scale_factor"]
        self.size, width = vision["image_size"], vision["hidden_size"]
        self.body = VisionTransformer(
            self.size,
            vision["patch_size"],
            num_classes=0,
            global_pool="",
            class_token=False,
            embed_dim=width,
            depth=vision["num_hidden_layers"],
            num_heads=vision["num_attention_heads"],
            mlp_ratio=(vision["intermediate_size"] + 0.5) / width,  # timm rounds the product down.
            act_layer="gelu_tanh",
        )
        text_width = self.config["text_config"]["hidden_size"]
        self.body.connector = nn.Linear(width * self.shuffle**2, text_width, bias=False)

    def translate(self, tensors: Tensors) -> Tensors:
        vision = {key: tensor for key, tensor in tensors.items() if not key.startswith(self.unused_keys)}
        return timm_names(rename_keys(vision, {r"^model\.": "", r"modality_projection\.proj\.": ""}))

    def preprocessing(self, checkpoint: Checkpoint) -> Preprocessing:
        square = (self.size, self.size)  # A frame is squeezed, not cropped or cut into tiles.
        return Preprocessing(square, square, "lanczos", (127.5,) * 3, (127.5,) * 3)

    def quantise(self, run: CalibrationPass) -> None:
        super().quantise(run)
        for block in self.body.blocks:
            block.attn = FusedAttention(block.attn)

    def unmet_need(self, frames: int, height: int, width: int) -> str:
        return "" if height == width == self.size else "the size that it was trained at"

    def encode(self, images: Tensor) -> Tensor:
        body = self.body
        if not self.spec.merging:
            return body.forward_features(images)
        first = len(body.blocks) // 2  # These blocks see every patch, since earlier merging loses far more.
        patches = body.blocks[:first](body.patch_embed(images) + body.pos_embed)
        side = body.patch_embed.grid_size[0]
        assignment = assign_tokens(body.blocks[first].norm1(patches), side, self.spec.merging)
        return unmerge(body.norm(body.blocks[first:](merge(patches, assignment))), assignment)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        patches = self.encode(images)  # (batch, row * column, width)
        side = self.body.patch_embed.grid_size[0] // self.shuffle
        # Pixel shuffle: each square of patches becomes one token, with their features side by side.
        squares = patches.unflatten(1, (side, self.shuffle, side, self.shuffle)).transpose(2, 3).flatten(3)
        return {"grid": self.body.connector(squares)}  # (batch, row, column, the language model's width)

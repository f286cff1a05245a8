"""DETR with a ResNet-50 (Carion et al., 2020). A region's feature is its query's last decoder state.

The layers have the names of the checkpoint on the Hugging Face hub.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet50

from models.backbones.card import Preprocessing
from models.backbones.checkpoints import Checkpoint, rename_keys
from models.backbones.families.detections import top_detections
from models.backbones.family import Network, fold_batch_norms, layers_before
from models.backbones.registry import BackboneSpec
from models.errors import ModelError
from models.tensors import Tensors

WIDTH = 256
HEADS = 8
LAYERS = 6
QUERIES = 100
CLASSES = 91  # These are COCO's ids. One more output stands for "no object".
THRESHOLD = 0.5  # A class with a higher probability is likelier than any other, and than "no object".


class DetrAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        queries, keys, values = (
            tokens.unflatten(2, (HEADS, -1)).transpose(1, 2)  # (batch, heads, tokens, width of a head)
            for tokens in (self.q_proj(queries), self.k_proj(keys), self.v_proj(values))
        )
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


class DetrLayer(nn.Module):
    """A post-norm transformer layer. Positions are added to queries and keys, never to values."""

    def __init__(self, cross_attention: bool) -> None:
        super().__init__()
        self.self_attn = DetrAttention()
        self.self_attn_layer_norm = nn.LayerNorm(WIDTH)
        if cross_attention:
            self.encoder_attn = DetrAttention()
            self.encoder_attn_layer_norm = nn.LayerNorm(WIDTH)
        self.fc1 = nn.Linear(WIDTH, 2048)
        self.fc2 = nn.Linear(2048, WIDTH)
        self.final_layer_norm = nn.LayerNorm(WIDTH)

    def forward(
        self, states: Tensor, positions: Tensor, image: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        placed = states + positions
        states = self.self_attn_layer_norm(states + self.self_attn(placed, placed, states))
        if image is not None:  # The image is given as keys and values.
            states = self.encoder_attn_layer_norm(states + self.encoder_attn(states + positions, *image))
        return self.final_layer_norm(states + self.fc2(self.fc1(states).relu()))


def sine_positions(rows: int, columns: int, device: torch.device) -> Tensor:
    """Return (rows * columns, WIDTH) position encodings: half for a cell's row, half for its column."""
    periods = 10_000 ** (torch.arange(WIDTH // 4, device=device) / (WIDTH // 4))

    def encode(count: int) -> Tensor:
        angles = torch.arange(1, count + 1, device=device)[:, None] * (2 * math.pi / count) / periods
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    return torch.cat([encode(rows).repeat_interleave(columns, dim=0), encode(columns).repeat(rows, 1)], dim=1)


class DetrBody(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = layers_before("avgpool", resnet50())
        self.input_projection = nn.Conv2d(2048, WIDTH, 1)
        self.encoder = nn.ModuleList(DetrLayer(cross_attention=False) for _ in range(LAYERS))
        self.query_position_embeddings = nn.Embedding(QUERIES, WIDTH)
        self.decoder = nn.ModuleList(DetrLayer(cross_attention=True) for _ in range(LAYERS))
        self.decoder_norm = nn.LayerNorm(WIDTH)
        self.class_labels_classifier = nn.Linear(WIDTH, CLASSES + 1)
        self.bbox_predictor = nn.ModuleList(nn.Linear(WIDTH, width) for width in (WIDTH, WIDTH, 4))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each query's state, its class logits, and its box as centre and size."""
        maps = self.input_projection(self.backbone(images))
        positions = sine_positions(maps.shape[2], maps.shape[3], maps.device)
        cells = maps.flatten(2).transpose(1, 2)  # (batch, rows * columns, WIDTH)
        for layer in self.encoder:
            cells = layer(cells, positions)
        image = (cells + positions, cells)
        states = cells.new_zeros(len(images), QUERIES, WIDTH)
        for layer in self.decoder:
            states = layer(states, self.query_position_embeddings.weight, image)
        states = self.decoder_norm(states).float()
        with torch.autocast(states.device.type, enabled=False):  # Half precision would round the boxes.
            first, second, last = self.bbox_predictor
            boxes = last(second(first(states).relu()).relu()).sigmoid()
            return states, self.class_labels_classifier(states), boxes


class Detr(Network):
    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.body = DetrBody()

    def translate(self, tensors: Tensors) -> Tensors:
        rules = {
            r"^model\.": "",
            r"^backbone\.conv_encoder\.model\.": "backbone.",
            r"^(encoder|decoder|bbox_predictor)\.layers\.": r"\1.",
            r"^decoder\.layernorm\.": "decoder_norm.",
        }
        return rename_keys(tensors, rules)

    def preprocessing(self, checkpoint: Checkpoint) -> Preprocessing:
        if checkpoint.config.get("dilation"):  # DC5 has the same keys, so it would load and be wrong.
            raise ModelError("the weights belong to DETR-DC5, whose last stage is dilated.")
        return super().preprocessing(checkpoint)

    def prepare(self) -> None:
        fold_batch_norms(self.body.backbone)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        states, logits, boxes = self.body(images)
        scores = logits.softmax(-1)[..., :CLASSES].amax(-1)
        centres, sizes = boxes.split(2, dim=-1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)
        return top_detections(states, corners, scores, THRESHOLD)

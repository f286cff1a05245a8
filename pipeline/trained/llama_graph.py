"""Writes a Llama language model as two ONNX graphs with int8 weights: its layers, and its output layer.

The graphs are built node by node. That takes only seconds, which matters because each fine-tuned adapter
is merged into an export of its own.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from torch import Tensor
from torch.nn import functional

OPSETS = {"": 23, "com.microsoft": 1}
# Each run of this many inputs has its own scale, in the weights and in the values. A language model has a
# few huge activations, which would leave no precision to the others under one scale.
BLOCK = 64
ZERO_POINT, LARGEST = 128, 127
INT8_ARITHMETIC = 4  # This is the accuracy_level at which MatMulNBits rounds the values to 8 bits too.


def _merged_weight(linear: Any) -> Tensor:
    """Return a linear layer's weight (output, input), plus what its LoRA adapter adds."""
    adapters = getattr(linear, "active_adapters", ())
    return linear.weight + sum(linear.get_delta_weight(name) for name in adapters)


class GraphBuilder:
    def __init__(self) -> None:
        self.tape = ir.tape.Tape()
        self.inputs: list[ir.Value] = []

    def input(self, name: str, dtype: ir.DataType, *shape: int | str) -> ir.Value:
        self.inputs.append(ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape(shape)))
        return self.inputs[-1]

    def constant(self, values: Tensor) -> ir.Value:
        name = f"constant_{len(self.tape.initializers)}"
        return self.tape.initializer(ir.tensor(values.contiguous().numpy(), name=name))

    def op(self, name: str, *inputs: ir.Value, domain: str = "", **attributes: Any) -> ir.Value:
        return self.tape.op(name, inputs, attributes, domain=domain)

    def linear(self, values: ir.Value, layer: Any) -> ir.Value:
        weight = _merged_weight(layer)
        outputs, inputs = weight.shape
        blocks = functional.pad(weight, (0, -inputs % BLOCK)).unflatten(1, (-1, BLOCK))
        scales = blocks.abs().amax(2).clamp_min(1e-12) / LARGEST
        rounded = ((blocks / scales[..., None]).round() + ZERO_POINT).to(torch.uint8)
        operands = (values, self.constant(rounded), self.constant(scales))
        layout = {"K": inputs, "N": outputs, "bits": 8, "block_size": BLOCK}
        return self.op(
            "MatMulNBits", *operands, domain="com.microsoft", accuracy_level=INT8_ARITHMETIC, **layout
        )

    def norm(self, values: ir.Value, layer: Any) -> ir.Value:
        weight = self.constant(layer.weight)
        return self.op("RMSNormalization", values, weight, epsilon=layer.variance_epsilon)

    def save(self, outputs: Sequence[ir.Value], file: Path) -> None:
        for output in outputs:
            output.dtype = ir.DataType.FLOAT
        graph = ir.Graph(
            self.inputs,
            outputs,
            nodes=self.tape.nodes,
            initializers=self.tape.initializers,
            opset_imports=OPSETS,
            name=file.stem,
        )
        ir.save(ir.Model(graph, ir_version=10), file, external_data=f"{file.name}.data")


@torch.no_grad()
def write_layers(model: Any, file: Path) -> None:
    """Write the graph from embeddings to the last layer's states.

    It takes the embeddings, positions and mask of `LanguageModel.forward`, and then each layer's cached keys
    and values. It returns the states, and then the caches with the new tokens.
    """
    config, network, graph = model.config, model.base_model, GraphBuilder()
    heads, key_heads = config.num_attention_heads, config.num_key_value_heads
    states = graph.input("embeddings", ir.DataType.FLOAT, "batch", "new", config.hidden_size)
    positions = graph.input("positions", ir.DataType.INT64, "batch", "new")
    mask = graph.input("mask", ir.DataType.BOOL, "batch", 1, "new", "all")
    tables = network.rotary_emb(torch.zeros(1), torch.arange(config.max_position_embeddings)[None])
    cosines, sines = (graph.constant(table[0, :, : config.head_dim // 2]) for table in tables)

    def rotated(values: ir.Value, count: int) -> ir.Value:
        return graph.op("RotaryEmbedding", values, cosines, sines, positions, num_heads=count)

    caches: list[ir.Value] = []
    for number, layer in enumerate(network.layers):
        attention, mlp, normed = layer.self_attn, layer.mlp, graph.norm(states, layer.input_layernorm)
        query = rotated(graph.linear(normed, attention.q_proj), heads)
        key = rotated(graph.linear(normed, attention.k_proj), key_heads)
        value = graph.linear(normed, attention.v_proj)
        past = [
            graph.input(f"{name}_{number}", ir.DataType.FLOAT, "batch", key_heads, "cached", config.head_dim)
            for name in ("keys", "values")
        ]
        attended, *present = graph.tape.op_multi_out(
            "Attention",
            [query, key, value, mask, *past],
            {"q_num_heads": heads, "kv_num_heads": key_heads},
            num_outputs=3,
        )
        caches += present
        states = graph.op("Add", states, graph.linear(attended, attention.o_proj))

        normed = graph.norm(states, layer.post_attention_layernorm)
        gate = graph.linear(normed, mlp.gate_proj)
        silu = graph.op("Mul", gate, graph.op("Sigmoid", gate))
        hidden = graph.op("Mul", silu, graph.linear(normed, mlp.up_proj))
        states = graph.op("Add", states, graph.linear(hidden, mlp.down_proj))
    graph.save([graph.norm(states, network.norm), *caches], file)


@torch.no_grad()
def write_output_layer(model: Any, file: Path) -> None:
    graph = GraphBuilder()
    states = graph.input("states", ir.DataType.FLOAT, "row", model.config.hidden_size)
    graph.save([graph.linear(states, model.get_output_embeddings())], file)


def write_embeddings(model: Any, file: Path) -> None:
    np.save(file, model.get_input_embeddings().weight.half().numpy())

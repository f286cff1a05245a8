"""Reads checkpoints that were saved before PyTorch 1.6, as those of C3D and ResNeXt were.

Recent PyTorch loads them only with `weights_only=False`, which lets a file run code. This reader builds
nothing but dictionaries and tensors. A file is five pickles (a magic number, a protocol, facts about the
machine, the object, and its storages' keys), followed by each storage's length and bytes.
"""

import pickle
import re
from collections import OrderedDict
from typing import Any, BinaryIO

import torch
from torch import Tensor

MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
DTYPES = {"Char": torch.int8, "Byte": torch.uint8} | {
    name: getattr(torch, name.lower())
    for name in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Bool")
}


class TensorUnpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, Tensor] = {}  # These are allocated while unpickling, and filled afterwards.

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path == "collections.OrderedDict":
            return OrderedDict
        if path in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: storage[offset:].as_strided(size, stride)
        if path == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        if (storage := re.fullmatch(r"torch(?:\.cuda)?\.(\w+)Storage", path)) and storage[1] in DTYPES:
            return DTYPES[storage[1]]
        raise pickle.UnpicklingError(f"GLOBAL {path} is not allowed")

    def persistent_load(self, saved_id: Any) -> Tensor:
        _, dtype, key, _device, length, view = saved_id
        if key not in self.storages:
            self.storages[key] = torch.empty(length, dtype=dtype)
        return self.storages[key][view[1] if view else 0 :]


def load_legacy(file: BinaryIO) -> object:
    for _ in range(3):
        TensorUnpickler(file).load()
    unpickler = TensorUnpickler(file)
    saved, keys = unpickler.load(), TensorUnpickler(file).load()
    if sorted(keys) != sorted(unpickler.storages):
        raise pickle.UnpicklingError("the file lists other storages than its tensors use")
    for key in keys:
        storage = unpickler.storages[key]
        length, content = int.from_bytes(file.read(8), "little"), file.read(storage.nbytes)
        if (length, len(content)) != (len(storage), storage.nbytes):
            raise pickle.UnpicklingError("a storage is cut short")
        if content:
            storage.copy_(torch.frombuffer(bytearray(content), dtype=storage.dtype))
    return saved

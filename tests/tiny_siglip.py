"""A SigLIP checkpoint with random weights and a small text tower, as `transformers` saves one."""

import json

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from pipeline.grounding.query_bank import QUERY_BANK

SPECIAL = ["<pad>", "</s>", "<unk>"]


def write_checkpoint(folder, tokenizer_config=None, full_size=False):
    """Write the checkpoint. With `full_size`, its image encoder fits the backbone siglip-base."""
    from transformers import SiglipConfig, SiglipModel

    words = [*SPECIAL, *sorted({word for query in QUERY_BANK for word in query.split()})]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    small = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 1, "num_hidden_layers": 1}
    sizes = {} if full_size else small
    text = sizes | {"num_hidden_layers": 1, "vocab_size": len(words), "bos_token_id": 1, "eos_token_id": 1}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        SiglipModel(SiglipConfig(text_config=text, vision_config=sizes)).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    if tokenizer_config:
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    return folder

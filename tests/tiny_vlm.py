"""A SmolVLM checkpoint with random weights and a few thousand of them, as `transformers` saves one."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from data.demo import draw_scene

SIDE, TOKENS, WIDTH = 32, 4, 48  # of a frame in pixels, its tokens, and each of them
SPECIAL = ["<|im_start|>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]


def train_tokenizer():
    """Byte-level BPE, which can write any text, with tokens for the demo's words."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=420, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    captions = [f" {caption}" for number in range(40) for caption in draw_scene(number).captions()]
    tokenizer.train_from_iterator([*captions, *[" A dark dim bright picture"] * 500], trainer)
    return tokenizer


def write_checkpoint(folder, seed=0, head_width=12, context=2048, **saving):
    from transformers import PreTrainedTokenizerFast, SmolVLMConfig, SmolVLMForConditionalGeneration

    tokenizer = train_tokenizer()
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.15}
    text = {"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": 64, "num_key_value_heads": 2}
    text |= {"vocab_size": tokenizer.get_vocab_size(), "pad_token_id": 0, "eos_token_id": 1}
    text |= {"head_dim": head_width, "max_position_embeddings": context}
    vision = {"hidden_size": 16, "intermediate_size": 27, "image_size": SIDE, "patch_size": 8}
    config = SmolVLMConfig(
        text_config=sizes | text,
        vision_config=sizes | vision,
        scale_factor=2,
        image_token_id=SPECIAL.index("<image>"),
        pad_token_id=0,
        tie_word_embeddings=False,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        SmolVLMForConditionalGeneration(config).save_pretrained(folder, **saving)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=SPECIAL[1]).save_pretrained(folder)
    return folder


def write_processor(folder):
    """Add what a server needs to turn a chat with images into the model's inputs."""
    from transformers import AutoTokenizer, SmolVLMImageProcessor, SmolVLMProcessor, SmolVLMVideoProcessor

    template = "{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    size = {"longest_edge": SIDE}
    images = SmolVLMImageProcessor(do_image_splitting=False, size=size, max_image_size=size)
    parts = (images, AutoTokenizer.from_pretrained(folder), SmolVLMVideoProcessor())
    SmolVLMProcessor(*parts, image_seq_len=TOKENS, chat_template=template).save_pretrained(folder)
    return folder

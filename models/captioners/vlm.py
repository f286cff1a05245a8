"""The language half of a pretrained vision-language model, fine-tuned by LoRA (Hu et al., 2022).

A video's prefix is its frames' tokens and the prompt, in the family's chat template. It is computed once,
however many captions follow it: they are packed into one sequence, in which each sees the prefix and itself.
"""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from models.backbones.sizes import MIN_CAPTION_TOKENS
from models.captioners.batch import Batch, Caption, Dims, Videos
from models.captioners.interface import Captioner, GenerationOptions
from models.captioners.language_model import LanguageModel
from models.captioners.packed_decoder import PackedDecoder
from models.captioners.search import beam_search, stratified_samples
from models.captioners.spec import WEIGHTS_FILE, ZERO_SHOT
from models.captioners.vlm_sentences import is_label
from models.captioners.vlm_spec import VlmSpec
from models.errors import ModelError
from models.tensors import Tensors, load_tensors

# This many tokens are decoded at a time. On a CPU, copying the cache for more would cost more than it saves.
BATCH_TOKENS = {"cpu": 1500, "mps": 6000, "cuda": 20_000}
# The pretrained model may answer with the name or the title that it reads. It is then asked this instead.
SECOND_PROMPT = "Describe the scene in one sentence."
SAMPLE_TOKENS = 32  # Each sample is expected to add this many tokens to its video's sequence.


def has_bfloat16(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)


def _trainable_language(spec: VlmSpec, dims: Dims) -> LanguageModel:
    from models.captioners.torch_language_model import TorchLanguageModel  # The import takes seconds.

    language = TorchLanguageModel(spec.family, dims.pretrained[spec.family])
    if spec.epochs:
        language.add_adapter(spec.rank)
    return language


class Vlm(Captioner):
    spec: VlmSpec

    def __init__(self, spec: VlmSpec, dims: Dims, exported: LanguageModel | None = None) -> None:
        """`exported` takes the place of the language half in PyTorch. It can only generate."""
        super().__init__(spec, dims)
        self.language: Any = exported or _trainable_language(spec, dims)

    @classmethod
    def load(cls, spec: Any, dims: Dims, folder: Path) -> Self:
        network = cls(spec, dims)
        if not load_tensors(folder / WEIGHTS_FILE)[0]:  # The pretrained model has no adapter.
            return network
        if not spec.epochs:  # This is a fine-tuned model that is only being scored.
            network.language.add_adapter(spec.rank)
        return network.load_weights(folder)

    def trained_weights(self) -> Tensors:
        return {name: weight for name, weight in self.state_dict().items() if ".lora_" in name}

    def prefix(self, videos: Videos, prompt: str = "") -> tuple[Tensor, Tensor]:
        """Return the embeddings (video, token, width), and a mask (video, token) that excludes padding."""
        frames, is_real, _ = videos.inputs["frames"]  # (video, frame, token, width) and (video, frame)
        is_new = (frames[:, 1:] != frames[:, :-1]).flatten(2).any(2)  # A still image is shown only once.
        is_real = is_real & functional.pad(is_new, (1, 0), value=True)
        used = is_real.any(0)
        frames, is_real = frames[:, used], is_real[:, used]

        template = self.language.template(prompt or self.spec.prompt or self.spec.caption_prompt)
        opening, before, after, closing = (part.expand(len(videos), -1, -1) for part in template)
        marked = [torch.cat([before, frame, after], 1) for frame in frames.unbind(1)]
        mask = is_real.repeat_interleave(marked[0].shape[1], 1)
        mask = functional.pad(mask, (opening.shape[1], closing.shape[1]), value=True)
        return torch.cat([opening, *marked, closing], 1), mask

    def free_tokens(self, is_real: Tensor) -> list[int]:
        """Return how much of the context is left for each video's caption, given the mask of its prefix."""
        context, lengths = self.language.context, is_real.sum(1).tolist()
        if context - max(lengths) < min(self.spec.max_tokens, MIN_CAPTION_TOKENS):
            raise ModelError(
                f"The frames and the prompt take {max(lengths):,} of the {context:,} tokens in the language "
                "model's context. Lower vlm.frames or shorten the prompt, to leave enough for a caption."
            )
        return [context - length for length in lengths]

    def uses_bfloat16(self, device: torch.device) -> bool:
        return self.spec.mixed_precision and has_bfloat16(device)

    def autocast(self, device: torch.device) -> AbstractContextManager[Any]:
        """Compute in bfloat16 or else in float32, even inside the trainer's autocast to float16.

        A language model's largest activations can overflow in float16.
        """
        if device.type != "cuda":
            return nullcontext()
        return torch.autocast("cuda", torch.bfloat16, enabled=self.uses_bfloat16(device))

    def forward(self, batch: Batch, objective: str = "loss") -> Tensor:
        prefix, is_real = self.prefix(batch.videos)
        free = self.free_tokens(is_real)
        # A caption's first token follows the prefix's last, so each caption starts with a copy of that.
        prefix, is_real, first = prefix[:, :-1], is_real[:, :-1], self.language.last_of_template
        rows: list[list[tuple[int, int, int, int]]] = [[] for _ in prefix]
        for number, (row, caption) in enumerate(zip(batch.video_index, batch.captions, strict=True), 1):
            # A caption that is cut loses its end token too, or it would teach the model to stop early.
            tokens = self.language.answer(caption)[: self.spec.max_tokens + 1]
            if len(tokens) > free[row] + 1:
                raise ModelError(
                    f"The caption '{caption[:60]}...' needs {len(tokens) - 1:,} tokens, but the frames and "
                    f"the prompt leave only {free[row]:,} of the language model's context. Shorten the "
                    "caption, or lower vlm.frames."
                )
            rows[row] += zip(
                [first, *tokens], tokens, range(len(tokens)), [number] * len(tokens), strict=False
            )
        packed = pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(prefix.device)
        inputs, targets, offsets, numbers = packed.unbind(2)  # Each is (video, token). Padding has number 0.

        # A token sees the earlier tokens of the prefix and of its own caption.
        blocks = torch.cat([torch.where(is_real, -1, 0), numbers], 1)
        mask = ((blocks[:, None] == -1) | (blocks[:, None] == blocks[:, :, None])).tril()
        positions = torch.cat([is_real.cumsum(1) - 1, is_real.sum(1, keepdim=True) + offsets], 1)
        is_target = numbers > 0
        with self.autocast(prefix.device):
            states = self.language(torch.cat([prefix, self.language.embed(inputs)], 1), positions, mask)
            logits = self.language.logits(states[:, prefix.shape[1] :][is_target])
        losses = functional.cross_entropy(logits.float(), targets[is_target], reduction="none")
        return (losses * losses.new_tensor(batch.weight)[numbers[is_target] - 1]).mean()

    @property
    def writes_one_sentence(self) -> bool:
        """The pretrained model goes on to describe every detail, even if it is asked for one sentence."""
        return (self.variant == ZERO_SHOT or not self.language.has_adapter) and not self.spec.prompt

    def generate(self, videos: Videos, options: GenerationOptions) -> list[list[Caption]]:
        decoder = PackedDecoder(self.language, self.writes_one_sentence)
        captions = self.answer(decoder, *self.prefix(videos), options)
        if decoder.stop and not options.temperatures:
            return self.without_labels(decoder, videos, captions, options)
        return captions

    def alternatives(self, videos: Videos) -> list[list[Caption]] | None:
        """Return the pretrained model's answers to two prompts. One gives the scene, and one the action.

        The frames are read once, since the second prompt follows the first in the same sequence.
        """
        if not self.writes_one_sentence:
            return None
        first, is_real = self.prefix(videos, self.spec.neutral_prompt)
        first_start = first.shape[1] - len(self.language.template(self.spec.neutral_prompt)[-1])
        second = self.language.template(self.spec.caption_prompt)[-1]
        # Both end in the template's last token, which the decoder reads in its first step.
        prefix = torch.cat([first[:, :-1], second.expand(len(videos), -1, -1)], 1)
        is_real = functional.pad(is_real[:, :-1], (0, len(second)), value=True)
        tokens = torch.arange(prefix.shape[1], device=prefix.device)
        is_second = tokens >= first.shape[1] - 1
        branches = torch.stack([~is_second, is_second | (tokens < first_start)])

        decoder, greedy = PackedDecoder(self.language, one_sentence=True), GenerationOptions()
        answers = self.answer(decoder, prefix, is_real, greedy, branches)
        return self.without_labels(decoder, videos, answers, greedy)

    def without_labels(
        self, decoder: PackedDecoder, videos: Videos, answers: list[list[Caption]], options: GenerationOptions
    ) -> list[list[Caption]]:
        """Replace each answer that is only a name or a title by the answer to SECOND_PROMPT."""
        rows = [row for row, captions in enumerate(answers) if any(is_label(c.text) for c in captions)]
        if rows:
            prefix, is_real = self.prefix(videos, SECOND_PROMPT)
            descriptions = self.answer(decoder, prefix[rows], is_real[rows], options)
            for row, [description] in zip(rows, descriptions, strict=True):
                answers[row] = [
                    description if is_label(caption.text) else caption for caption in answers[row]
                ]
        return answers

    def answer(
        self,
        decoder: PackedDecoder,
        prefix: Tensor,
        is_real: Tensor,
        options: GenerationOptions,
        branches: Tensor | None = None,
    ) -> list[list[Caption]]:
        """Return the captions that follow each prefix. `branches` is as for `PackedDecoder.encode`."""
        device = prefix.device
        video_tokens = prefix.shape[1] + SAMPLE_TOKENS * len(options.temperatures)
        size = max(1, BATCH_TOKENS[device.type] // video_tokens)

        captions: list[list[Caption]] = []
        with_adapter = self.variant != ZERO_SHOT
        with self.language.generating(with_adapter, self.uses_bfloat16(device)), self.autocast(device):
            for embeddings, mask in zip(prefix.split(size), is_real.split(size), strict=True):
                captions += self.decode(decoder, embeddings, mask, options, branches)
        return captions

    def decode(
        self,
        decoder: PackedDecoder,
        prefix: Tensor,
        is_real: Tensor,
        options: GenerationOptions,
        branches: Tensor | None,
    ) -> list[list[Caption]]:
        """Return the captions of videos that fit into the device's memory together."""
        limits = [min(self.spec.max_tokens, free) for free in self.free_tokens(is_real)]
        encoded, repeatable = decoder.encode(prefix, is_real, branches), decoder.repeatable
        # Beam search and sampling write one token past the limit, which shows whether the last word is whole.
        if options.temperatures:
            temperatures = prefix.new_tensor(options.temperatures)
            words = stratified_samples(decoder, encoded, temperatures, max(limits), repeatable)
        else:
            width, penalty = options.beam_size, options.length_penalty
            # Without early stopping a beam that repeats itself would win, as its mean log-probability rises.
            words = beam_search(
                decoder, encoded, width, max(limits) + 1, penalty, repeatable, early_stopping=True
            )
        return [
            [decoder.as_caption(sentence, limit) for sentence in sentences]
            for sentences, limit in zip(words.unflatten(0, (len(limits), -1)).tolist(), limits, strict=True)
        ]

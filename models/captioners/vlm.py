"""The language half of a pretrained vision-language model, fine-tuned by LoRA (Hu et al., 2022).

A video's prefix is its frames' tokens and the prompt, in the family's chat template. It is computed once,
however many captions follow it: they are packed into one sequence, in which each sees the prefix and itself.
"""

from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from models.captioners.batch import Batch, Caption, Dims, Videos
from models.captioners.interface import Captioner, GenerationOptions
from models.captioners.language_model import LanguageModel
from models.captioners.packed_decoder import PackedDecoder
from models.captioners.search import beam_search, stratified_samples
from models.captioners.spec import WEIGHTS_FILE, ZERO_SHOT
from models.captioners.vlm_spec import VlmSpec
from models.tensors import Tensors, load_tensors

# Prefix tokens that are searched at a time. On a CPU, more would cost more in copies of the cache.
SEARCH_TOKENS = {"cpu": 1500, "mps": 6000, "cuda": 20_000}


class Vlm(Captioner):
    spec: VlmSpec

    def __init__(self, spec: VlmSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        self.language = LanguageModel(spec.family, dims.pretrained[spec.family])
        if spec.epochs:
            self.language.add_adapter(spec.rank)

    @classmethod
    def load(cls, spec: Any, dims: Dims, folder: Path) -> Self:
        network = cls(spec, dims)
        if not load_tensors(folder / WEIGHTS_FILE)[0]:  # it was saved as pretrained
            return network
        if not spec.epochs:  # a fine-tuned model that is only to be scored
            network.language.add_adapter(spec.rank)
        return network.load_weights(folder)

    def trained_weights(self) -> Tensors:
        return {name: weight for name, weight in self.state_dict().items() if ".lora_" in name}

    def prefix(self, videos: Videos) -> tuple[Tensor, Tensor]:
        """Each video's embeddings (video, token, width), and which of them are no padding (video, token)."""
        frames, is_real, _ = videos.inputs["frames"]  # (video, frame, token, width) and (video, frame)
        is_new = (frames[:, 1:] != frames[:, :-1]).flatten(2).any(2)  # a still image is shown only once
        is_real = is_real & functional.pad(is_new, (1, 0), value=True)
        used = is_real.any(0)
        frames, is_real = frames[:, used], is_real[:, used]

        template = self.language.template(self.spec.prompt or self.spec.caption_prompt)
        opening, before, after, closing = (own.expand(len(videos), -1, -1) for own in template)
        marked = [torch.cat([before, frame, after], 1) for frame in frames.unbind(1)]
        mask = is_real.repeat_interleave(marked[0].shape[1], 1)
        mask = functional.pad(mask, (opening.shape[1], closing.shape[1]), value=True)
        return torch.cat([opening, *marked, closing], 1), mask

    def forward(self, batch: Batch, objective: str = "loss") -> Tensor:
        prefix, is_real = self.prefix(batch.videos)
        # A caption's first token follows the prefix's last, so each caption starts with a copy of that.
        prefix, is_real, first = prefix[:, :-1], is_real[:, :-1], self.language.last_of_template
        rows: list[list[tuple[int, int, int, int]]] = [[] for _ in prefix]
        for number, (row, caption) in enumerate(zip(batch.video_index, batch.captions, strict=True), 1):
            # One that is cut loses its end too, or it would teach stopping early.
            tokens = self.language.answer(caption)[: self.spec.max_tokens + 1]
            rows[row] += zip(
                [first, *tokens], tokens, range(len(tokens)), [number] * len(tokens), strict=False
            )
        packed = pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(prefix.device)
        inputs, targets, offsets, numbers = packed.unbind(2)  # each (video, token); padding has the number 0

        # The block mask: a token sees those before it that are of the prefix, or of its own caption.
        blocks = torch.cat([torch.where(is_real, -1, 0), numbers], 1)
        mask = ((blocks[:, None] == -1) | (blocks[:, None] == blocks[:, :, None])).tril()
        positions = torch.cat([is_real.cumsum(1) - 1, is_real.sum(1, keepdim=True) + offsets], 1)
        states = self.language(torch.cat([prefix, self.language.embed(inputs)], 1), positions, mask)

        is_target = numbers > 0
        logits = self.language.logits(states[:, prefix.shape[1] :][is_target])
        losses = functional.cross_entropy(logits.float(), targets[is_target], reduction="none")
        return (losses * losses.new_tensor(batch.weight)[numbers[is_target] - 1]).mean()

    def generate(self, videos: Videos, options: GenerationOptions) -> list[list[Caption]]:
        is_zero_shot = self.variant == ZERO_SHOT or not self.language.has_adapter
        # As it was pretrained, the model goes on to describe every detail, whatever it is asked.
        decoder = PackedDecoder(self.language, one_clause=is_zero_shot and not self.spec.prompt)
        prefix, is_real = self.prefix(videos)
        most, repeatable = self.spec.max_tokens, decoder.repeatable
        size = 1 if options.temperatures else max(1, SEARCH_TOKENS[prefix.device.type] // prefix.shape[1])

        found: list[list[Caption]] = []
        # Not float16, in which a language model's largest activations may overflow.
        has_bfloat16 = prefix.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        with (
            self.language.without_adapter() if self.variant == ZERO_SHOT else nullcontext(),
            torch.autocast("cuda", torch.bfloat16)
            if has_bfloat16 and self.spec.mixed_precision
            else nullcontext(),
        ):
            for embeddings, mask in zip(prefix.split(size), is_real.split(size), strict=True):
                encoded = decoder.encode(embeddings, mask)
                if options.temperatures:
                    temperatures = prefix.new_tensor(options.temperatures)
                    sampled = stratified_samples(decoder, encoded, temperatures, most, repeatable)
                    found.append([decoder.as_caption(words) for words in sampled.tolist()])
                else:
                    width, penalty = options.beam_size, options.length_penalty
                    # Repeating itself raises a beam's mean log-probability, so in the end it would win.
                    best = beam_search(
                        decoder, encoded, width, most, penalty, repeatable, early_stopping=True
                    )
                    found += [[decoder.as_caption(words)] for words in best.tolist()]
        return found

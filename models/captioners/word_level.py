"""The base class of the captioners that write one word of the run's vocabulary at each step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.captioners.batch import (
    END,
    PAD,
    START,
    Batch,
    Caption,
    State,
    Tokenizer,
    Videos,
    WordBatch,
    packed,
    take,
)
from models.captioners.cells import gathering_gradients
from models.captioners.interface import Captioner, DecoderTrace, GenerationOptions
from models.captioners.loops import has_loop, may_repeat
from models.captioners.search import beam_search, greedy_search, sample_sentences, stratified_samples

CATEGORY_DROPOUT = 0.2  # Dropping categories in training lets the network caption videos that have none.


class WordCaptioner(Captioner):
    """A subclass has an `embedding`, and implements `encode`, `start`, `advance` and `predict`.

    Teacher forcing, the losses, beam search and sampling follow from those. `predict` is separate from
    `advance` because it holds the output projection, which training runs once for all the words of a batch.
    """

    embedding: nn.Embedding

    def encode(self, videos: Videos) -> State:
        """Compute everything that does not change from word to word."""
        raise NotImplementedError

    def start(self, encoded: State) -> State:
        """Return the decoder's initial state."""
        raise NotImplementedError

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        """Return the next state, with any attention weights, given the previous word's embedding."""
        raise NotImplementedError

    def predict(self, state: State) -> Tensor:
        """Return the log-probabilities of the next word: (batch, words)."""
        raise NotImplementedError

    def step(self, encoded: State, state: State, words: Tensor) -> tuple[Tensor, State]:
        state = self.advance(encoded, state, self.embedding(words))
        return self.predict(state), state

    def notes(self, encoded: State, words: Sequence[str]) -> list[dict[str, Any]]:
        """Return extra fields for each video's entry in the predictions."""
        return [{} for _ in next(iter(encoded.values()))]

    def traced(self, state: State, log_probs: Tensor, word: int) -> State:
        """Return what `trace` keeps of the step that wrote `word`."""
        return state

    @property
    def vocabulary(self) -> Tokenizer:
        assert self.dims.vocabulary, "an ensemble's members leave text to the ensemble"
        return self.dims.vocabulary

    @cached_property
    def word_ids(self) -> Callable[[str], list[int]]:
        """Return a cached encoder. A truncated caption gets no END, as that would teach stopping early."""
        vocabulary, length = self.vocabulary, self.spec.max_words + 1
        return cache(lambda caption: [*vocabulary.encode(caption), END][:length])

    def as_caption(self, words: list[int], **notes: Any) -> Caption:
        return Caption(self.vocabulary.decode(words), END in words, notes)

    def tokenise(self, batch: Batch) -> WordBatch:
        sentences = [self.word_ids(caption) for caption in batch.captions]
        order = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
        tensor = partial(torch.tensor, device=batch.videos.category.device)

        def triple_ids(triple: Sequence[str | None]) -> list[int]:
            """Encode a triple. END marks a missing subject or object, and one with no verb is all PAD."""
            if not triple[1]:
                return [PAD] * 3
            return [END if word is None else self.vocabulary.index(word) for word in triple]

        def reward(rows: Tensor, written: Tensor) -> Tensor:
            scores = batch.reward(rows.tolist(), [self.as_caption(words) for words in written.tolist()])
            return tensor(scores, dtype=torch.float32)

        longest = len(sentences[order[0]])
        return WordBatch(
            videos=batch.videos,
            words=tensor([sentences[index] + [PAD] * (longest - len(sentences[index])) for index in order]),
            video_index=tensor([batch.video_index[index] for index in order]),
            weight=tensor([batch.weight[index] for index in order]),
            triples=tensor([triple_ids(batch.triples[index]) for index in order]),
            reward=reward,
            progress=batch.progress,
            smoothing=self.spec.label_smoothing,
        )

    def forward(self, batch: Batch, objective: str = "loss") -> Tensor:
        return getattr(self, objective)(self.tokenise(batch))

    def generate(self, videos: Videos, options: GenerationOptions) -> list[list[Caption]]:
        encoded, max_words = videos.encoded or self.encode(videos), self.spec.max_words
        if options.temperatures:
            temperatures = torch.tensor(options.temperatures, device=videos.category.device)
            single_videos = (take(encoded, slice(row, row + 1)) for row in range(len(videos)))
            sampled = (
                stratified_samples(self, video, temperatures, max_words).tolist() for video in single_videos
            )
            return [[self.as_caption(words) for words in sentences] for sentences in sampled]
        sentences = self.search_without_loops(encoded, options)
        notes = self.notes(encoded, self.vocabulary.words)
        return [[self.as_caption(words, **fields)] for words, fields in zip(sentences, notes, strict=True)]

    def search_without_loops(self, encoded: State, options: GenerationOptions) -> list[list[int]]:
        """Run plain beam search, as the papers do, and redo each caption that loops with loops blocked."""
        words, device = self.vocabulary.words, next(iter(encoded.values())).device
        settings = (options.beam_size, self.spec.max_words, options.length_penalty)
        sentences = beam_search(self, encoded, *settings).tolist()
        written = ([words[word] for word in sentence if word != PAD] for sentence in sentences)
        if looping := [row for row, sentence in enumerate(written) if has_loop(sentence)]:
            repeatable = torch.tensor([may_repeat(word) for word in words], device=device)
            rows = torch.tensor(looping, device=device)
            redone = beam_search(self, take(encoded, rows), *settings, repeatable)
            for row, sentence in zip(looping, redone.tolist(), strict=True):
                sentences[row] = sentence
        return sentences

    def trace(self, videos: Videos, caption: str) -> DecoderTrace:
        """Feed the caption through the decoder again, since beam search does not keep its states."""
        encoded, words = self.encode(videos), self.vocabulary.encode(caption)
        state, states, device = self.start(encoded), [], videos.category.device
        for previous, word in zip([START, *words], words, strict=False):
            log_probs, state = self.step(encoded, state, torch.tensor([previous], device=device))
            states.append(self.traced(state, log_probs, word))
        # Entries that grow with the sentence, as a Transformer's keys do, cannot be stacked.
        names = [name for name, first in states[0].items() if first.shape == states[-1][name].shape]
        return DecoderTrace(
            [self.vocabulary.words[word] for word in words],
            {name: torch.cat([state[name] for state in states]) for name in names},
            {name: values[0] for name, values in encoded.items()},
        )

    def category(self, videos: Videos) -> Tensor:
        """Return the one-hot categories. In training, some are dropped at random."""
        if not self.training:
            return videos.category
        is_kept = torch.rand(len(videos), 1, device=videos.category.device) > CATEGORY_DROPOUT
        return videos.category * is_kept

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Use eval mode in this block. The modes are restored after an error, as a batch may be retried."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    @gathering_gradients()
    def unroll(self, encoded: State, words: Tensor, sampling: float = 0.0) -> State:
        """Run teacher forcing, and return the packed state before each word. Ended captions are skipped.

        `encoded` has a row for each caption. `sampling` is the share of the input words that are sampled
        from the network's own distribution (scheduled sampling).
        """
        counts = [count for count in (words != PAD).sum(0).tolist() if count]
        previous = functional.pad(words[:, :-1], (1, 0), value=START)
        state, rows = self.start(encoded), len(words)
        states: list[State] = []
        embeddings = self.embedding(packed(previous, words)).split(counts)
        for count, embedded in zip(counts, embeddings, strict=True):
            if count < rows:
                encoded, state, rows = take(encoded, slice(count)), take(state, slice(count)), count
            if sampling and states:
                # The rows are chosen on the CPU, to avoid waiting for the GPU to report their number.
                replaced = (torch.rand(count) < sampling).nonzero().squeeze(1)
                # CUDA has read the source when the call returns. MPS may read it after it is freed.
                replaced = replaced.to(words.device, non_blocking=words.is_cuda)
                with torch.no_grad():
                    sampled = torch.multinomial(self.predict(take(state, replaced)).exp(), 1).squeeze(1)
                embedded = embedded.index_copy(0, replaced, self.embedding(sampled))
            state = self.advance(encoded, state, embedded)
            states.append(state)
        return {name: torch.cat([state[name] for state in states]) for name in state}

    def encode_captions(self, batch: WordBatch) -> tuple[State, Tensor | float]:
        """Encode each video once, and return a row for each caption with any loss that the encoder adds."""
        return take(self.encode(batch.videos), batch.video_index), 0.0

    def loss(self, batch: WordBatch) -> Tensor:
        encoded, encoder_loss = self.encode_captions(batch)
        return word_loss(self.predict(self.unroll(encoded, batch.words)), batch) + encoder_loss

    def self_critical_loss(self, batch: WordBatch) -> Tensor:
        """Return the REINFORCE loss on CIDEr-D, with the greedy caption as baseline (Rennie et al., 2017)."""
        with torch.no_grad(), self.evaluating():
            greedy = greedy_search(self, self.encode(batch.videos), self.spec.max_words)
        encoded, encoder_loss = self.encode_captions(batch)
        sampled, log_probs = sample_sentences(self, encoded, self.spec.max_words)
        rows = batch.video_index
        advantage = batch.reward(rows, sampled) - batch.reward(rows, greedy[rows])
        return -(advantage[:, None] * log_probs).sum() / (sampled != PAD).sum() + encoder_loss


def word_loss(log_probs: Tensor, batch: WordBatch) -> Tensor:
    """Return the mean negative log-likelihood of packed words, each weighted by its caption's weight."""
    losses = functional.nll_loss(log_probs, packed(batch.words, batch.words), reduction="none")
    if batch.smoothing:
        losses = losses.lerp(-log_probs.mean(1), batch.smoothing)
    return (losses * packed(batch.weight[:, None], batch.words)).mean()

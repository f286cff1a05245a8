"""Beam search and sampling, which all built-in captioners share."""

from typing import Protocol

import torch
from torch import Tensor

from models.captioners.batch import END, PAD, START, UNKNOWN, State, take
from models.captioners.cells import gathering_gradients
from models.captioners.loops import block_loops

SYNC_INTERVAL = 8


class StepDecoder(Protocol):
    def start(self, encoded: State) -> State: ...

    def step(self, encoded: State, state: State, words: Tensor) -> tuple[Tensor, State]: ...


def mask_special_words(log_probs: Tensor, position: int) -> Tensor:
    """Rule out the special words, and END at the first position."""
    allowed = log_probs.to(torch.float32, copy=True)
    for word in (PAD, START, UNKNOWN) if position else (PAD, START, UNKNOWN, END):
        allowed[:, word] = -torch.inf
    return allowed


def all_ended(ended: Tensor, position: int) -> bool:
    """Return whether to stop. A GPU is asked only now and then, since a sync costs more than a few steps."""
    return (ended.is_cpu or (position + 1) % SYNC_INTERVAL == 0) and bool(ended.all())


def live_rows(beams: Tensor, is_live: Tensor) -> Tensor:
    """Return the live beams on a CPU, and all beams on a GPU, where selecting would need a sync."""
    return beams[is_live] if beams.is_cpu else beams


@torch.no_grad()
def beam_search(
    decoder: StepDecoder,
    encoded: State,
    width: int,
    max_words: int,
    length_penalty: float = 1.0,
    repeatable: Tensor | None = None,
    early_stopping: bool = False,
) -> Tensor:
    """Return each video's best sentence as (video, step): its words, then END and PAD.

    Sentences rank by log-probability / length ** length_penalty. One that has ended keeps its place in
    the beam for as long as it ranks among the best. If none ends, the best unfinished one is returned.
    With `early_stopping` a video's search is over once its best beam has ended.
    """
    example = next(iter(encoded.values()))
    videos = torch.arange(len(example), device=example.device)
    beams = torch.arange(len(videos) * width, device=videos.device)
    sentences = torch.full((len(beams), 1), START, device=videos.device)
    totals = torch.where(beams % width == 0, 0.0, -torch.inf)  # Beams start alike, so only one may branch.
    lengths, ended = torch.zeros_like(totals), torch.zeros_like(totals, dtype=torch.bool)
    live = live_rows(beams, totals.isfinite())  # `state` has a row for each of these beams.
    state = take(decoder.start(encoded), live // width)

    for position in range(max_words + 1):
        log_probs, state = decoder.step(take(encoded, live // width), state, sentences[live, -1])
        allowed = block_loops(mask_special_words(log_probs, position), sentences[live, 1:], repeatable)
        top = allowed.topk(min(width, log_probs.shape[1]))
        scores = top.values.new_full((len(beams), top.values.shape[1]), -torch.inf)
        scores = scores.index_copy(0, live, top.values).masked_fill(ended[:, None], -torch.inf)
        scores[:, 0].masked_fill_(ended, 0)  # A sentence that has ended continues with PAD at no cost.
        options = torch.full_like(scores, PAD, dtype=torch.long).index_copy(0, live, top.indices)
        lengths = lengths + ~ended
        candidates = totals[:, None] + scores  # (video * beam, option)
        ranks = candidates / lengths[:, None] ** length_penalty
        best = ranks.view(len(videos), -1).topk(width).indices  # (video, beam), best first
        parents = (best // scores.shape[1] + videos[:, None] * width).flatten()
        chosen = (best % scores.shape[1]).flatten()
        words = options[parents, chosen].masked_fill(ended[parents], PAD)
        totals, lengths = candidates[parents, chosen], lengths[parents]
        sentences = torch.cat([sentences[parents], words[:, None]], 1)
        ended = ended[parents] | (words == END)
        if early_stopping:
            totals = totals.masked_fill(ended[beams - beams % width] & (beams % width > 0), -torch.inf)
        is_over = ended | totals.isinf()
        if all_ended(is_over, position):
            break
        before, live = live, live_rows(beams, ~is_over)
        state = take(state, torch.searchsorted(before, parents[live]))

    # Take the best beam that has ended, or else the best beam. argmax returns the first of equal values.
    choice = (ended & totals.isfinite()).view(len(videos), width).int().argmax(1)
    sentences = sentences[videos * width + choice, 1:]
    if sentences.shape[1] > max_words:  # The last step was only a chance to write END.
        sentences[:, -1] = torch.where(sentences[:, -1] == END, END, PAD)
    return sentences


def greedy_search(decoder: StepDecoder, encoded: State, max_words: int) -> Tensor:
    return beam_search(decoder, encoded, 1, max_words)


@torch.no_grad()
def stratified_samples(
    decoder: StepDecoder,
    encoded: State,
    temperatures: Tensor,
    max_words: int,
    repeatable: Tensor | None = None,
) -> Tensor:
    """Sample a sentence for each video at each of the temperatures: (video * sentence, step).

    Every video gets the same random numbers, so its sentences depend on nothing but itself. At each step
    the numbers are evenly spread, so the sentences cover the distribution better than independent ones.
    """
    count, device = len(temperatures), temperatures.device
    generator = torch.Generator().manual_seed(0)
    uniforms = ((torch.rand(max_words + 1, count, generator=generator).argsort(1) + 0.5) / count).to(device)
    video_count = len(next(iter(encoded.values())))
    uniforms, temperatures = uniforms.repeat(1, video_count), temperatures.repeat(video_count)
    sentences = torch.full((video_count * count, max_words + 1), PAD, device=device)
    live = torch.arange(len(sentences), device=device)
    # Sentences that have begun alike share a row of the network's state. `video` is each such row's video.
    state, row, ended = decoder.start(encoded), live // count, live < 0
    video = torch.arange(video_count, device=device)
    last = torch.full_like(video, START)
    for position in range(max_words + 1):
        if video_count == 1:  # A view is enough here, which saves copying a large encoding.
            repeated = {name: values.expand(len(last), *values.shape[1:]) for name, values in encoded.items()}
        else:
            repeated = take(encoded, video)
        log_probs, state = decoder.step(repeated, state, last)
        allowed = mask_special_words(log_probs, position)[row]
        allowed = block_loops(allowed, sentences[live, :position], repeatable)
        totals = (allowed / temperatures[live, None]).softmax(1).cumsum(1)
        words = torch.searchsorted(totals, uniforms[position, live, None] * totals[:, -1:]).squeeze(1)
        sentences[live, position] = words.masked_fill(ended, PAD)
        ended = ended | (words == END)
        if all_ended(ended, position):
            break
        running = live_rows(torch.arange(len(live), device=device), ~ended)
        live, ended, size = live[running], ended[running], totals.shape[1]
        prefixes, row = (row * size + words)[running], running
        if prefixes.is_cpu:
            prefixes, row = prefixes.unique(return_inverse=True)
        state, video, last = take(state, prefixes // size), video[prefixes // size], prefixes % size
    return sentences


@gathering_gradients()
def sample_sentences(decoder: StepDecoder, encoded: State, max_words: int) -> tuple[Tensor, Tensor]:
    """Sample a sentence for each row, with its words' log-probabilities, which are 0 after END."""
    example = next(iter(encoded.values()))
    words = torch.full((len(example),), START, device=example.device)
    state, ended = decoder.start(encoded), torch.zeros_like(words, dtype=torch.bool)
    sentences, scores = [], []
    for position in range(max_words + 1):
        log_probs, state = decoder.step(encoded, state, words)
        log_probs = mask_special_words(log_probs, position).log_softmax(-1)
        sampled = torch.multinomial(log_probs.detach().exp(), 1)
        words = sampled.squeeze(1).masked_fill(ended, PAD)
        sentences.append(words)
        scores.append(log_probs.gather(1, sampled).squeeze(1).masked_fill(ended, 0))
        ended = ended | (words == END)
        if all_ended(ended, position):
            break
    return torch.stack(sentences, 1), torch.stack(scores, 1)

"""A language model as a decoder for the shared beam search and sampling.

All of a video's beams or samples grow in one sequence, in which each token sees only its ancestors. So
they share the prefix, and the cache of keys and values is never repeated or reordered.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from models.captioners import vlm_sentences as sentences
from models.captioners.batch import END, START, UNKNOWN, Caption, State
from models.captioners.language_model import LanguageModel

FIRST_WORD = UNKNOWN + 1  # The search's special words come first, and then the model's tokens.


class SentenceStop:
    """Ends the search where a second sentence would begin, without waiting for the device.

    It sees tokens and not text, so it stops only where there is no doubt. If it lets a second sentence
    through, `PackedDecoder.as_caption` removes that.
    """

    def __init__(self, pieces: Sequence[str], device: torch.device) -> None:
        def describe(piece: str) -> tuple[bool, bool, bool, int]:
            is_mark = sentences.FINAL_MARK.fullmatch(piece.lstrip("\"'”’)")) is not None
            is_start = piece[:1] == "\n" or (piece[:1] == " " and piece[1:2].isupper())
            marks = () if piece.lstrip().isalnum() else sentences.QUOTE.finditer(f"a{piece}")
            quotes = sum(1 if quote[1] else -1 for quote in marks)
            return is_mark, is_start, sentences.may_end_abbreviation(piece), quotes

        columns = zip(*map(describe, pieces), strict=True)
        self.is_mark, self.is_start, self.may_abbreviate, self.quotes = (
            torch.tensor(column, device=device) for column in columns
        )

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read each row's newest token, and return a mask (row, token) of what would begin a new sentence."""
        depth = (state["quote_depth"] + self.quotes[tokens]).clamp_min(0)
        is_doubtful = self.may_abbreviate[state["previous"]] & (self.quotes[tokens] == 0)
        has_ended = self.is_mark[tokens] & ~is_doubtful & (depth == 0)
        return has_ended[:, None] & self.is_start, {"quote_depth": depth, "previous": tokens}


sentence_stop = lru_cache(maxsize=1)(SentenceStop)  # Every batch needs the same description of tokens.


class PackedDecoder:
    """With `one_sentence`, a caption is the first sentence of the model's answer."""

    def __init__(self, language: LanguageModel, one_sentence: bool) -> None:
        pieces, device = language.pieces, language.device
        self.language, self.stop = language, sentence_stop(pieces, device) if one_sentence else None
        self.is_end = torch.arange(len(pieces), device=device) == language.end
        self.is_special = torch.tensor([not piece for piece in pieces], device=device)
        # A token that starts a word may not follow itself. A digit, or a part of a word, may.
        repeatable = [not piece.startswith(" ") for piece in pieces]
        self.repeatable = torch.tensor([True] * FIRST_WORD + repeatable, device=device)

    def encode(self, prefix: Tensor, is_real: Tensor, branches: Tensor | None = None) -> State:
        """Cache these videos' prefixes except for the last token, which the first step reads.

        A prefix may end in several prompts, which do not see one another and each get a row. `branches` is
        then a mask (prompt, token) of the tokens that belong with each.
        """
        prefix, is_real, self.cache = prefix[:, :-1], is_real[:, :-1], self.language.new_cache()
        branches = torch.ones_like(is_real[:1]) if branches is None else branches[:, :-1]
        in_one_branch = (branches[:, :, None] & branches[:, None]).any(0)
        mask = (is_real[:, None] & in_one_branch).tril()
        self.language(prefix, mask.sum(2) - 1, mask, self.cache)
        self.sees = (is_real[:, None] & branches).flatten(0, 1)
        self.cached_videos = torch.arange(len(prefix), device=prefix.device)
        return {"video": self.cached_videos[:, None].expand(-1, len(branches)).flatten()}

    def start(self, encoded: State) -> State:
        """Return the first state. Its mask `sees` is (row, cached token)."""
        zeros = torch.zeros_like(encoded["video"])
        return {"sees": self.sees, "quote_depth": zeros, "previous": zeros}

    def drop_finished(self, video: Tensor) -> tuple[Tensor, int]:
        """Drop the videos that have no row from the cache.

        Return the index in the cache of each row's video, and the most rows that a video has.
        """
        if not video.is_cpu:  # On a GPU the search keeps all rows, so their number is known without a sync.
            return video, len(video) // len(self.cached_videos)
        unfinished, video, row_counts = video.unique(return_inverse=True, return_counts=True)
        if len(unfinished) < len(self.cached_videos):
            self.cache.batch_select_indices(torch.searchsorted(self.cached_videos, unfinished))
            self.cached_videos = unfinished
        return video, int(row_counts.max())

    def step(self, encoded: State, state: State, words: Tensor) -> tuple[Tensor, State]:
        video, slot_count = self.drop_finished(encoded["video"])
        # Rows come sorted by video. Each takes a separate slot at the end of its video's sequence.
        slot = torch.arange(len(video), device=video.device) - torch.searchsorted(video, video)
        sees = torch.cat([state["sees"], slot[:, None] == torch.arange(slot_count, device=slot.device)], 1)

        def in_slots(values: Tensor) -> Tensor:
            shape = (len(self.cached_videos), slot_count, *values.shape[1:])
            return values.new_ones(shape).index_put((video, slot), values)

        tokens = torch.where(
            words == START, self.language.last_of_template, (words - FIRST_WORD).clamp_min(0)
        )
        embeddings, positions = self.language.embed(in_slots(tokens)), in_slots(state["sees"].sum(1))
        states = self.language(embeddings, positions, in_slots(sees), self.cache)[video, slot]
        log_probs = self.language.logits(states).float().log_softmax(1)

        is_end, next_state = self.is_end, {"sees": sees}
        if self.stop:
            begins_sentence, stop_state = self.stop.step(state, tokens)
            is_end, next_state = is_end | begins_sentence, next_state | stop_state
        scores = log_probs.masked_fill(is_end | self.is_special, -torch.inf)
        scores = functional.pad(scores, (FIRST_WORD, 0), value=-torch.inf)
        scores[:, END] = log_probs.masked_fill(~is_end, -torch.inf).logsumexp(1)
        return scores, next_state

    def as_caption(self, words: list[int], max_tokens: int) -> Caption:
        """Return the words as text. If there are too many, it ends at its last whole sentence or word."""
        tokens = [word - FIRST_WORD for word in words if word >= FIRST_WORD]
        text, ended = self.language.tokenizer.decode(tokens), END in words and len(tokens) <= max_tokens
        # A token may hold only some of a character's bytes, which decode as the replacement character.
        limit = len(self.language.tokenizer.decode(tokens[:max_tokens]).rstrip("\ufffd"))
        if self.stop and (end := next(sentences.sentence_ends(text), limit + 1)) <= limit:
            text, ended = text[:end], True
        elif not ended:
            text = sentences.shorten(text, limit)
        elif self.stop:
            text = sentences.with_final_mark(text.rstrip())
        return Caption(" ".join(text.split()), ended)

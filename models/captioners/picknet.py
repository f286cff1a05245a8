"""PickNet: Less Is More: Picking Informative Frames for Video Captioning. Chen et al., ECCV 2018.

A small picker glances at each frame in grey and decides whether the CNN need look at it. A plain
encoder and decoder caption the picked frames. The picker learns by reinforcement.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.captioners.batch import Dims, Features, State, Videos, WordBatch, take
from models.captioners.cells import GruCell
from models.captioners.frame_choice import BASELINES, random_subsets
from models.captioners.layers import FeatureInput, start_at_zipf, word_embedding
from models.captioners.paper_specs import PickNetSpec
from models.captioners.search import greedy_search
from models.captioners.word_level import WordCaptioner, word_loss

FIRST_SUM = 0.5  # The running sum of P(pick) starts here, which rounds the expected number of picks.


class Picker(nn.Module):
    """pi = softmax(W_2 ReLU(W_1 (g[t] - g_last) + b_1) + b_2), over dropping and picking."""

    threshold: Tensor  # The log-odds above which a frame is picked when nothing is sampled; 0 in the paper.

    def __init__(self, spec: PickNetSpec, pixels: int) -> None:
        super().__init__()
        self.accumulates = spec.accumulate
        hidden, output = nn.Linear(pixels, spec.picker_width), nn.Linear(spec.picker_width, 2)
        self.policy = nn.Sequential(hidden, nn.ReLU(), output)
        self.register_buffer("threshold", torch.tensor(0.0))
        if spec.picker_prior:
            # At even odds nearly every draw is over the limit, and the penalty teaches it to shun changes.
            share = ((spec.min_picks + spec.max_picks) / 2 - 1) / max(1, spec.frames - 1)
            output.bias.data = torch.tensor([0.5, share]).clamp(0.01, 0.9).logit()

    def log_odds(self, difference: Tensor) -> Tensor:
        return self.policy(difference).float().diff().squeeze(1)

    def decide(self, difference: Tensor, total: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return whether to pick when nothing is sampled, and the running sum of P(pick) less the picks."""
        log_odds = self.log_odds(difference)
        total = log_odds.sigmoid() + total
        wanted = total >= 1 if self.accumulates else log_odds > self.threshold
        return wanted, total - wanted.float()

    @torch.no_grad()
    def forward(self, glances: Features, sample: bool = False) -> Tensor:
        """Return the picks, (video, frame). The first frame is always one."""
        grey = glances.values.to(self.threshold.dtype)
        picks, last = torch.ones_like(glances.mask), grey[:, 0]
        total: Tensor | float = FIRST_SUM
        for t in range(1, grey.shape[1]):
            if sample:
                chance = self.log_odds(grey[:, t] - last).sigmoid()
                wanted = torch.rand_like(chance) < chance
            else:
                wanted, total = self.decide(grey[:, t] - last, total)
            picks[:, t] = wanted & glances.mask[:, t]
            last = torch.where(picks[:, t, None], grey[:, t], last)
        return picks

    def log_prob(self, glances: Features, picks: Tensor) -> Tensor:
        """Return the sum over t of log pi(a[t]), without the first frame, which was no choice."""
        grey = glances.values.to(self.threshold.dtype)
        last_picked = (picks * torch.arange(picks.shape[1], device=picks.device)).cummax(1).values[:, :-1]
        log_pi = self.policy(grey[:, 1:] - grey.take_along_dim(last_picked[..., None], 1)).log_softmax(-1)
        return (log_pi.gather(2, picks[:, 1:, None].long()).squeeze(2) * glances.mask[:, 1:]).sum(1)


def cosine_diversity(features: Tensor, picks: Tensor) -> Tensor:
    """Return the mean cosine distance between pairs of picked frames (Eq. 5)."""
    unit = functional.normalize(features, dim=-1)
    pairs = (picks[:, :, None] & picks[:, None]).triu(1)
    return ((1 - unit @ unit.mT) * pairs).sum((1, 2)) / pairs.sum((1, 2)).clamp_min(1)


def deviation_diversity(features: Tensor, picks: Tensor) -> Tensor:
    """Return the sum, over the features' dimensions, of their standard deviations among picked frames."""
    shares = (picks / picks.sum(1, keepdim=True))[..., None]
    mean = (shares * features).sum(1, keepdim=True)
    return (shares * (features - mean) ** 2).sum(1).sqrt().sum(1)


DIVERSITIES = {"cosine": cosine_diversity, "deviation": deviation_diversity}


class PickNet(WordCaptioner):
    spec: PickNetSpec

    def __init__(self, spec: PickNetSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        has_category = spec.category and dims.categories > 0
        self.inputs = nn.ModuleDict({"2d": FeatureInput(dims.features["2d"], spec.feature_dropout)})
        self.project = nn.Linear(dims.features["2d"], spec.embedding)
        self.normalise = nn.LayerNorm(spec.embedding) if spec.normalise else nn.Identity()
        self.encoder = nn.LSTM(spec.embedding, spec.width, batch_first=True)
        self.embed_category = nn.Linear(dims.categories, spec.embedding, bias=False) if has_category else None
        self.embedding = word_embedding(dims.words, spec.embedding)
        self.decoder = GruCell(spec.width + (1 + has_category) * spec.embedding, spec.width)
        self.dropout = nn.Dropout(spec.dropout)
        self.output = nn.Linear(spec.width, dims.words)
        if spec.zipf_start:
            start_at_zipf(self.output)
        self.picker = Picker(spec, dims.features["glances"])

    def pick(self, videos: Videos) -> Tensor:
        frames = videos.inputs["2d"]
        if self.variant == "all-frames":
            return frames.mask
        picks = self.picker(videos.inputs["glances"]) & frames.mask
        baseline = BASELINES.get(self.variant)
        return baseline(frames, picks.sum(1)) if baseline else picks

    def samples_needed(self, name: str, pixels: Mapping[str, Features]) -> Tensor | None:
        return self.picker(pixels["glances"]) if name == "2d" else None

    def embed_frames(self, features: Tensor) -> Tensor:
        return self.dropout(self.normalise(self.project(self.inputs["2d"](features))))

    def encode_picks(self, videos: Videos, picks: Tensor) -> State:
        counts = picks.sum(1)
        # The picked frames come first.
        in_order = (~picks).int().argsort(dim=1, stable=True)[:, : int(counts.max())]
        frames = videos.inputs["2d"].values.take_along_dim(in_order[..., None], 1)
        embedded = self.embed_frames(frames).to(self.project.weight.dtype)
        # cuDNN's LSTM runs in float16 even under bfloat16 autocast, where the loss is not scaled.
        with torch.autocast(embedded.device.type, enabled=False):
            states, _ = self.encoder(embedded)
        video = self.dropout(states.take_along_dim((counts - 1)[:, None, None], 1)[:, 0])  # v
        if self.embed_category:
            video = torch.cat([video, self.embed_category(self.category(videos))], 1)
        return {"video": video, "picks": picks}

    def encode(self, videos: Videos) -> State:
        return self.encode_picks(videos, self.pick(videos))

    @torch.no_grad()
    def watch(
        self, frames: Iterable[tuple[float, Callable[[str], Tensor]]]
    ) -> Iterator[tuple[float, Videos]]:
        """Stream: yield the video so far at each pick. A frame is its time and a getter of its inputs."""
        last, memory, total, count = None, None, torch.zeros(()), 0
        chances: Tensor | float = FIRST_SUM
        for time, features_of in frames:
            glance = features_of("glances")  # (1, pixels)
            wanted, chances = (True, chances) if last is None else self.picker.decide(glance - last, chances)
            if wanted:
                last, features = glance, features_of("2d")[None]
                state, memory = self.encoder(self.embed_frames(features), memory)
                no_category = self.decoder.input_size - self.spec.width - self.spec.embedding
                picked = features.new_ones(1, 1, dtype=torch.bool)
                encoded = {"video": functional.pad(state[:, 0], (0, no_category)), "picks": picked}
                # MBR finds neighbours by the mean of the features, so only that is kept.
                total, count = features + total, count + 1
                category = features.new_zeros(1, self.dims.categories)
                yield time, Videos({"2d": Features(total / count, picked)}, category, encoded)

    def start(self, encoded: State) -> State:
        return {"hidden": encoded["video"].new_zeros(len(encoded["video"]), self.spec.width)}

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        return {"hidden": self.decoder(torch.cat([encoded["video"], self.dropout(word)], 1), state["hidden"])}

    def predict(self, state: State) -> Tensor:
        return self.output(self.dropout(state["hidden"])).log_softmax(-1)

    def notes(self, encoded: State, words: Sequence[str]) -> list[dict[str, Any]]:
        return [{"picks": picks.nonzero().flatten().tolist()} for picks in encoded["picks"].cpu()]

    def caption_loss(self, batch: WordBatch, picks: Tensor, sampling: float) -> Tensor:
        encoded = take(self.encode_picks(batch.videos, picks), batch.video_index)
        return word_loss(self.predict(self.unroll(encoded, batch.words, sampling)), batch)

    @torch.no_grad()
    def reward(self, batch: WordBatch, picks: Tensor, most: int) -> Tensor:
        """lambda_l r_l + lambda_v r_v for each video, or the penalty outside the limits (Eq. 6)."""
        spec, (features, mask, _) = self.spec, batch.videos.inputs["2d"]
        reward = spec.diversity_reward * DIVERSITIES[spec.diversity](features.float(), picks)
        if spec.language_reward:
            with self.evaluating():
                sentences = greedy_search(self, self.encode_picks(batch.videos, picks), spec.max_words)
            reward += spec.language_reward * batch.reward(torch.arange(len(picks)), sentences)
        counts, least = picks.sum(1), mask.sum(1).clamp_max(spec.min_picks)
        outside = torch.maximum(least - counts, counts - most)
        return torch.where(outside <= 0, reward, -spec.penalty * (outside if spec.graded_penalty else 1))

    def reinforce(self, batch: WordBatch, most: int) -> tuple[Tensor, Tensor]:
        """L_R, and picks that were sampled. The baseline is the greedy picks' (Eq. 13), or other draws'."""
        glances, real = batch.videos.inputs["glances"], batch.videos.inputs["2d"].mask
        draws = [self.picker(glances, sample=True) & real for _ in range(self.spec.draws)]
        rewards = torch.stack([self.reward(batch, picks, most) for picks in draws])  # (draw, video)
        if len(draws) > 1:
            baseline = (rewards.sum(0) - rewards) / (len(draws) - 1)
        else:
            baseline = self.reward(batch, self.picker(glances) & real, most)
        log_pi = torch.stack([self.picker.log_prob(glances, picks) for picks in draws])
        return -((rewards - baseline) * log_pi).mean(), draws[0]

    def loss(self, batch: WordBatch) -> Tensor:
        """Stage 1, supervision: all frames, and more and more of the decoder's own words."""
        shown = batch.videos.inputs["2d"].mask
        if self.spec.subsets:
            shown = random_subsets(shown)
        return self.caption_loss(batch, shown, self.spec.scheduled_sampling * batch.progress)

    def picker_loss(self, batch: WordBatch) -> Tensor:
        """Stage 2, reinforcement: N_max shrinks from half the frames to tau in the stage's first half."""
        spare = max(0, self.spec.frames // 2 - self.spec.max_picks)
        return self.reinforce(batch, self.spec.max_picks + round(spare * max(0, 1 - 2 * batch.progress)))[0]

    def adaptation_loss(self, batch: WordBatch) -> Tensor:
        """Stage 3, adaptation: both learn, and the sampled picks are constants to the captioner."""
        picker_loss, sampled = self.reinforce(batch, self.spec.max_picks)
        return picker_loss + self.caption_loss(batch, sampled, self.spec.scheduled_sampling)

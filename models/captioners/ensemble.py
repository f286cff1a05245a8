"""Several captioners that decode as one, by averaging their word distributions at each step."""

import math
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from models.captioners.batch import Dims, State, Videos, WordBatch
from models.captioners.interface import captioner_class
from models.captioners.spec import Spec
from models.captioners.word_level import WordCaptioner


def _of_member(state: State, member: str) -> State:
    prefix = f"{member}/"
    return {name.removeprefix(prefix): values for name, values in state.items() if name.startswith(prefix)}


def _prefixed(by_member: Mapping[str, State]) -> State:
    return {
        f"{member}/{name}": values for member, state in by_member.items() for name, values in state.items()
    }


class Ensemble(WordCaptioner):
    """Averages members that share a vocabulary. Setting `variant` to a member's name uses that one alone."""

    def __init__(
        self, spec: Spec, dims: Dims, members: Mapping[str, WordCaptioner], weights: Mapping[str, float]
    ) -> None:
        super().__init__(spec, dims)
        self.members = nn.ModuleDict(members)
        self.weights = weights

    def active(self) -> dict[str, WordCaptioner]:
        names = [self.variant] if self.variant else [name for name, weight in self.weights.items() if weight]
        return {name: cast(WordCaptioner, self.members[name]) for name in names}

    def encode(self, videos: Videos) -> State:
        return _prefixed({name: member.encode(videos) for name, member in self.active().items()})

    def start(self, encoded: State) -> State:
        members = self.active().items()
        return _prefixed({name: member.start(_of_member(encoded, name)) for name, member in members})

    def step(self, encoded: State, state: State, words: Tensor) -> tuple[Tensor, State]:
        log_probs, states = {}, {}
        for name, member in self.active().items():
            member_encoded, member_state = _of_member(encoded, name), _of_member(state, name)
            log_probs[name], states[name] = member.step(member_encoded, member_state, words)
        return self.average(log_probs), _prefixed(states)

    def predict(self, state: State) -> Tensor:
        members = self.active().items()
        return self.average({name: member.predict(_of_member(state, name)) for name, member in members})

    def average(self, log_probs: Mapping[str, Tensor]) -> Tensor:
        # SAAT's vocabulary ends with extra words for its triples. They are never written, so they are cut.
        shared = {name: values[:, : self.dims.words] for name, values in log_probs.items()}
        if len(shared) == 1:
            return shared.popitem()[1]
        total = sum(self.weights.values())
        weighted = [values + math.log(self.weights[name] / total) for name, values in shared.items()]
        return torch.stack(weighted).logsumexp(0)

    def unroll(self, encoded: State, words: Tensor, sampling: float = 0.0) -> State:
        members = self.active().items()
        return _prefixed(
            {name: member.unroll(_of_member(encoded, name), words, sampling) for name, member in members}
        )

    def loss(self, batch: WordBatch) -> Tensor:
        """Return the sum of the members' losses, so that each member is trained independently."""
        return torch.stack([member.loss(batch) for member in self.active().values()]).sum()


class MixedEnsemble(Ensemble):
    """An equally weighted ensemble of any captioners. Each member gets the inputs under its own names."""

    def __init__(self, spec: Spec, dims: Dims) -> None:
        shared = {stream: name for name, stream in spec.inputs().items()}
        names, members = {}, {}
        for label, (_, member_spec) in spec.members().items():
            names[label] = {name: shared[stream] for name, stream in member_spec.inputs().items()}
            features = {name: dims.features[shared_name] for name, shared_name in names[label].items()}
            member_dims = Dims(dims.member_words.get(label, dims.words), dims.categories, features)
            members[label] = cast(WordCaptioner, captioner_class(member_spec)(member_spec, member_dims))
        super().__init__(spec, dims, members, dict.fromkeys(members, 1.0))
        self.input_names = names

    def encode(self, videos: Videos) -> State:
        encoded = {}
        for label, member in self.active().items():
            inputs = {
                name: videos.inputs[shared_name] for name, shared_name in self.input_names[label].items()
            }
            encoded[label] = member.encode(Videos(inputs, videos.category))
        return _prefixed(encoded)

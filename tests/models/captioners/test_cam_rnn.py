import pytest
import torch

from models.captioners.batch import START
from models.captioners.paper_specs import CAM_FORMS
from tests.models.captioners.toys import additive, batch_of, forced, mix, network_of, videos_for


def by_loops(model, grids, sentence, form, longest):
    parts, cells = CAM_FORMS.index(form), grids.shape[1]
    frames, alpha = [], torch.full((cells,), 1 / cells).double()
    for regions in grids:
        if parts >= 2:
            net = model.region_attention
            scores = [
                net.score.weight[0] @ torch.tanh(net.region(r) + net.carry.weight[:, 0] * a)
                for r, a in zip(regions, alpha, strict=True)
            ]
            alpha = torch.stack(scores).softmax(0)
        frames.append(model.project(mix(alpha, regions)))

    hidden = cell = torch.zeros(model.spec.width).double()
    said = [torch.zeros(model.spec.embedding).double()] * longest
    for previous in [START, *sentence]:
        beta = (
            additive(model.frame_attention, frames, hidden) if parts >= 1 else [1 / len(frames)] * len(frames)
        )
        visual = mix(beta, frames)
        said.append(text := model.embedding.weight[previous])
        if parts >= 3:
            layers = model.phrase_attention.phrases
            rho = [torch.tanh(layers[s - 1].weight @ torch.cat(said[-s:])) for s in range(1, longest + 1)]
            text = mix(additive(model.phrase_attention.attention, rho, hidden), rho)
        hidden, cell = model.lstm(torch.cat([visual, text]), (hidden, cell))
        gamma = torch.sigmoid(model.gate.weight[0] @ hidden) if parts >= 4 else 1
        yield model.output(torch.tanh(model.fuse(torch.cat([gamma * visual, text, hidden])))).softmax(0)


@pytest.mark.parametrize(
    ("form", "longest"), [*((form, 3) for form in CAM_FORMS), ("cam-rnn", 1), ("cam-rnn", 4)]
)
def test_two_streams_of_the_equations_are_averaged_word_by_word(form, longest):
    network = network_of("cam-rnn", form=form, phrase_length=longest, motion_weight=0.2)
    videos = videos_for(network)
    words = batch_of(videos).words
    each = {
        stream: torch.stack(
            list(by_loops(network.members[stream], values[1, :3], words[1, :4].tolist(), form, longest))
        )
        for stream, (values, _, _) in videos.inputs.items()
    }
    torch.testing.assert_close(
        forced(network, videos, words)[1, :5].exp(), 0.8 * each["2d"] + 0.2 * each["3d"]
    )

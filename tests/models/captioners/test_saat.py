from dataclasses import replace

import pytest
import torch

from models.captioners.batch import END, PAD, START, Videos
from tests.models.captioners.toys import additive, batch_of, forced, mix, network_of, videos_for


def attend(query, keys, values):
    return mix(torch.stack([query @ key / len(query) ** 0.5 for key in keys]).softmax(0), values)


def by_loops(network, videos, video, sentence, triple):
    """The log-probabilities of the triple's slots and of the sentence's words."""
    look, motion = (
        videos.inputs[s].values[video][videos.inputs[s].mask[video]].mean(0) for s in ("2d", "3d")
    )
    regions, mask, boxes = (part[video] for part in videos.inputs["regions"])
    roles = {
        role: [
            torch.cat([layer.region(r), layer.box(b)])
            for r, b in zip(regions[mask], boxes[mask], strict=True)
        ]
        for role, layer in network.scene.roles.items()
    }
    scene = [*(attend(query, roles["key"], roles["value"]) for query in roles["query"]), network.scene.empty]
    embedding = network.embedding.weight

    def head(evidence):
        return network.output(network.slot(evidence)).log_softmax(0)

    subject = head(attend(network.subject_query(look), scene, scene))
    verb = head(torch.cat([network.verb_motion(motion), network.verb_subject(embedding[triple[0]])]))
    thing = head(
        attend(
            torch.cat([network.object_look(look), network.object_verb(embedding[triple[1]])]), scene, scene
        )
    )

    seen = {"2d": look, "3d": motion, "category": videos.category[video]}
    summary = torch.cat([network.summary[name](value) for name, value in seen.items()])
    hidden = cell = torch.zeros(network.spec.width).double()
    words = []
    for previous in [START, *sentence]:
        both = [embedding[triple[1]], embedding[previous]]
        read = torch.cat([mix(additive(network.guidance, both, hidden), both), summary])
        hidden, cell = network.lstm(read, (hidden, cell))
        words.append(network.output(hidden).log_softmax(0))
    return [subject, verb, thing], words


def without_objects(videos, video):
    regions = videos.inputs["regions"]
    mask = regions.mask.clone()
    mask[video] = False
    return Videos({**videos.inputs, "regions": regions._replace(mask=mask)}, videos.category)


def test_joint_loss_with_weights_and_a_frame_with_no_object():
    network = network_of("saat", triple_weight=2.0)
    videos = without_objects(videos_for(network), 2)
    sentences, video_rows, weights = [[4, 5, 6], [7, 8], [9, 4]], [1, 2, 1], [0.5, 2.0, 1.0]
    batch = replace(batch_of(videos, sentences, video_rows), weight=torch.tensor(weights).double())
    of_words, of_slots = [], []
    for sentence, video, weight, triple in zip(
        sentences, video_rows, weights, batch.triples.tolist(), strict=True
    ):
        slots, words = by_loops(network, videos, video, sentence, triple)
        of_slots += [-log_probs[word] for log_probs, word in zip(slots, triple, strict=True)]
        of_words += [
            -weight * log_probs[word] for log_probs, word in zip(words, [*sentence, END], strict=True)
        ]
    loss = network.loss(batch)
    torch.testing.assert_close(loss, sum(of_words) / len(of_words) + 2 * sum(of_slots) / len(of_slots))
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_in_use_each_slot_and_the_sentence_follow_the_guesses():
    network = network_of("saat")
    videos = videos_for(network)
    words, triple = batch_of(videos).words, network.encode(videos)["triple"][0].tolist()
    slots, expected = by_loops(network, videos, 0, words[0, :-1].tolist(), triple)
    assert triple == [max([END, *range(4, len(slot))], key=lambda word: slot[word]) for slot in slots]
    torch.testing.assert_close(forced(network, videos, words)[0], torch.stack(expected))


def test_a_caption_with_no_triple_still_trains_the_captioner():
    network = network_of("saat")
    batch = batch_of(videos_for(network))
    loss = network.loss(replace(batch, triples=torch.full_like(batch.triples, PAD)))
    targets = forced(network, batch.videos, batch.words).gather(2, batch.words[..., None])[..., 0]
    assert loss.item() == pytest.approx(-targets[batch.words != PAD].mean().item())
    loss.backward()
    assert network.lstm.weight_ih.grad.any()


def test_predicted_verbs_guide_the_training_captions_as_they_guide_new_ones():
    network = network_of("saat", predicted_verbs=1.0)
    batch = batch_of(videos_for(network))
    in_use = network.encode(batch.videos)["verb"][batch.video_index]
    guided, triple_loss = network.encode_captions(batch)
    torch.testing.assert_close(guided["verb"], in_use)

    network.spec = replace(network.spec, predicted_verbs=0.0)
    by_labels, same_loss = network.encode_captions(batch)
    assert not torch.equal(by_labels["verb"], in_use) and triple_loss == same_loss

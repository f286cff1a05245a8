import pytest

from models.captioners.batch import END, Caption
from pipeline.runtime.errors import PipelineError
from pipeline.trained.generation import generate_captions
from tests.models.captioners.toys import network_of, videos_for

CAT = Caption("a cat")


@pytest.mark.parametrize(("bias", "ended", "words"), [(100, True, 1), (-100, False, 6)])
def test_a_caption_says_whether_it_ended(bias, ended, words):
    network = network_of("transformer")
    network.word_bias.data[END] = bias
    captions = generate_captions(network, videos_for(network))
    assert [(caption.ended, len(caption.text.split())) for caption in captions] == [(ended, words)] * 4


@pytest.mark.parametrize(
    "returned",
    [
        None,
        ["a cat"] * 2,
        [["a cat"]] * 2,
        [CAT] * 2,
        [[CAT]],
        [[CAT], []],
        [[CAT, "a cat"]] * 2,
        iter([[CAT]] * 2),
    ],
)
def test_a_generate_that_returns_the_wrong_shape_gets_a_plain_error(returned):
    network = network_of("transformer")
    network.generate = lambda videos, options: returned
    with pytest.raises(
        PipelineError, match="generate must return a list of Caption objects for each of its 2 "
    ):
        generate_captions(network, videos_for(network, (2, 1)))

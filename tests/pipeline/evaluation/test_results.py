import pytest

from pipeline.evaluation.results import AGAINST_ZERO_SHOT, CONSTANT, bad_results


def results(cider, difference=5.0, significant=False):
    row = {
        "CIDEr": cider,
        "items": 50,
        AGAINST_ZERO_SHOT: {"difference": difference, "significant": significant},
    }
    return {"captioners": {"vlm": row}, "baselines": {CONSTANT: {"CIDEr": 15.0}}}


@pytest.mark.parametrize(
    ("scores", "phrases"),
    [
        (results(30), []),
        (results(30, 9, significant=True), []),
        (results(30, -9), []),
        (results(30, -9, significant=True), ["clearly worse than zero-shot, by 9.0"]),
        (results(15), ["does not beat one constant sentence"]),
    ],
)
def test_a_bad_result_and_no_other_has_a_warning(scores, phrases):
    warnings = bad_results(scores)
    assert len(warnings) == len(phrases)
    assert all(part in warning for part, warning in zip(phrases, warnings, strict=True))

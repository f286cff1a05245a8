import subprocess
import sys

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from data.readers import id_aliases, read_corpus
from pipeline.runtime.errors import PipelineError
from pipeline.scoring import scorer as scorer_module
from pipeline.scoring.java import find_java
from pipeline.scoring.predictions import read_predictions
from pipeline.scoring.scorer import METRICS, Scorer
from pipeline.scoring.statistics import scores_from
from pipeline.scoring.tokenizers import tokenize_captions

REFERENCES = {
    "dog": ["a dog runs on the grass", "a puppy is running outside", "a dog runs on the grass"],
    "cat": ["a cat sleeps on a sofa", "the cat is asleep"],
    "man": ["a man is slicing an onion", "someone cuts an onion with a knife"],
}
PREDICTIONS = {"man": "a man cuts an onion", "dog": "a dog is running on grass", "cat": "a cat is on a sofa"}

# What pycocoevalcap 1.2 gives, in the order of METRICS.
MSVD_SCORES = {
    "msvd_test_a.json": [72.204, 57.641, 47.338, 37.970, 30.018, 64.639, 60.416],
    "msvd_test_b.json": [74.150, 61.825, 52.083, 41.541, 30.150, 65.399, 57.262],
}

# Plays both Java programs. As METEOR it fails in the way given the first time that it is started.
FLAKY_JAVA = """
if "-cp" in sys.argv:
    sys.exit(print(sys.stdin.read(), end=""))
with open(sys.argv[0] + ".starts", "a") as starts:
    first = starts.tell() == 0
    starts.write("x")
for line in sys.stdin:
    if first:
        {failure}
    answers = ["0.5"] * (line.count("|||") + 1) if line.startswith("EVAL") else ["1 " * 23]
    print(*answers, sep="\\n", flush=True)
"""


@pytest.fixture(scope="module")
def java_scorer():
    """One real JVM for the whole file, started under a locale that writes decimal commas."""
    if find_java() is None:
        pytest.skip("Java is not installed")
    with Scorer() as scorer:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE -Dfile.encoding=ASCII")
            scorer.score(PREDICTIONS, REFERENCES)
        yield scorer


@pytest.fixture(params=[pytest.param("java", marks=pytest.mark.slow), "python"])
def scorer(request):
    return request.getfixturevalue("java_scorer") if request.param == "java" else Scorer(java=False)


def test_equals_the_stock_classes(scorer):
    scores = scorer.score(PREDICTIONS, REFERENCES)
    guesses = {key: [PREDICTIONS[key]] for key in REFERENCES}
    bleu, bleu_each = Bleu(4).compute_score(REFERENCES, guesses, verbose=0)
    expected = {f"BLEU-{n + 1}": (bleu[n], bleu_each[n]) for n in range(4)}
    expected["ROUGE-L"] = Rouge().compute_score(REFERENCES, guesses)
    expected["CIDEr"] = Cider().compute_score(REFERENCES, guesses)
    for name, (overall, each) in expected.items():
        assert scores.overall[name] == pytest.approx(100 * overall)
        assert [scores.per_item[key][name] / 100 for key in REFERENCES] == pytest.approx(list(each))


@pytest.mark.parametrize("name", MSVD_SCORES)
def test_msvd_figures(real_data, java_scorer, name):
    references = {item.id: item.captions for item in read_corpus(real_data / "msvd").split("test")}
    aliases = id_aliases(real_data / "msvd")
    named = read_predictions(real_data / "scores" / name)
    scores = java_scorer.score({aliases.get(key, key): text for key, text in named.items()}, references)
    assert [round(scores.overall[metric], 3) for metric in METRICS] == MSVD_SCORES[name]


def test_awkward_captions_stay_with_their_items(scorer):
    cases = {
        "empty": ("", "a cat sleeps", 0),
        "breaks": ("a dog\r\nruns\u2028very\x0cfast", "A dog runs\nvery\x85fast.", 100),
        "only punctuation": ("...", "!", 0),
        "bars": ("a man ||| cooks rice", "a ||| man cooks|||rice |", 100),
        "accents": ("un cafe\u0301 tre\u0300s chaud", "Un café très chaud", 100),
        "other accents": ("é ü", "è ö", 0),
        "chinese": ("一个男人在做饭", "一个男人在做饭。", 100),
        "hindi": ("कुत्ता दौड़ रहा है", "कुत्ता दौड़ रहा है।", 100),
    }
    scores = scorer.score(
        {name: case[0] for name, case in cases.items()}, {name: [case[1]] for name, case in cases.items()}
    )
    for metric in {"BLEU-1", "METEOR", "ROUGE-L"} & scores.overall.keys():
        actual = {name: round(scores.per_item[name][metric]) for name in cases}
        assert actual == {name: case[2] for name, case in cases.items()}, metric


def test_chinese_earns_credit_by_the_character(scorer):
    scores = scorer.score({"zh": "一只狗在跑", "en": "a cat"}, {"zh": ["一只猫在跑"], "en": ["a cat"]})
    assert scores.per_item["zh"]["ROUGE-L"] == pytest.approx(80)
    assert "python|" in scores.signature


def test_counts_give_the_scorers_own_figures_for_any_resample(scorer):
    pairs = [
        ("a man is slicing a tomato", ["a man is slicing a tomato", "someone cuts a tomato"]),
        ("two dogs play in the snow", ["two dogs play in the snow"]),
        ("a child runs across the fields", ["the children are running across a field", "kids run"]),
        ("a big car halts in front of the light", ["a large automobile stops at the light"]),
        ("on the beach a horse rides a woman", ["a woman rides a horse on the beach"]),
        ("a band", ["a band is playing loud music on a big stage"]),
        ("people dance", ["a cat sleeps"]),
        ("", ["a plane lands"]),
    ]

    def score(rows):
        return scorer.score(*({str(n): pairs[row][side] for n, row in enumerate(rows)} for side in (0, 1)))

    def pooled(rows):
        return scores_from(
            {name: counts[rows].sum(axis=0) for name, counts in whole.statistics.counts.items()}
        )

    everything, drawn = list(range(len(pairs))), [0, 0, 2, 3, 3, 3, 5, 7]
    whole = score(everything)
    assert pooled(everything) == pytest.approx(whole.overall)
    for row in everything:
        assert pooled([row]) == pytest.approx(whole.per_item[str(row)], abs=1e-6)
    # CIDEr's word weights stay those of the whole set.
    assert pooled(drawn) | {"CIDEr": 0} == pytest.approx(score(drawn).overall | {"CIDEr": 0})


def test_an_item_keeps_its_key_until_its_references_change():
    scorer = Scorer(java=False)
    before = scorer.score({"a": "a dog", "b": "a cat"}, {"a": ["a dog"], "b": ["a cat"]}).statistics.keys
    after = scorer.score({"a": "a dog", "b": "a fox"}, {"a": ["a puppy"], "b": ["a cat"]}).statistics.keys
    assert before[0] != after[0] and before[1] == after[1]


def test_java_adds_meteor_and_the_ptb_tokeniser(java_scorer):
    scores = java_scorer.score(
        {"a": "the man 's dog", "b": "a cat"}, {"a": ["The man's dog."], "b": ["a cat is asleep"]}
    )
    assert tuple(scores.overall) == tuple(scores.per_item["a"]) == METRICS
    assert "tokenizer:ptb|meteor:1.5" in scores.signature
    assert scores.per_item["a"]["METEOR"] == 100
    assert 0 < scores.per_item["b"]["METEOR"] < 100


def test_without_java_only_meteor_is_missing(no_java):
    scores = Scorer().score(PREDICTIONS, REFERENCES)
    assert set(METRICS) - set(scores.overall) == {"METEOR"}
    assert "tokenizer:python|meteor:none" in scores.signature


def test_only_predicted_items_count():
    two = {key: PREDICTIONS[key] for key in ("dog", "cat")}
    scorer = Scorer(java=False)
    scorer.score(PREDICTIONS, REFERENCES)
    assert scorer.score(two, REFERENCES) == Scorer(java=False).score(
        two, {key: REFERENCES[key] for key in two}
    )


def test_references_are_tokenised_once(monkeypatch):
    seen = []

    def recording(captions, java):
        seen.extend(captions)
        return tokenize_captions(captions, java)

    monkeypatch.setattr(scorer_module, "tokenize_captions", recording)
    scorer = Scorer(java=False)
    first = scorer.score(PREDICTIONS, REFERENCES)
    assert scorer.score(dict.fromkeys(REFERENCES, "a cat"), dict(REFERENCES)) != first
    assert seen.count("the cat is asleep") == 1


def test_one_item_warns_about_cider(caplog):
    assert Scorer(java=False).score({"cat": "the cat is asleep"}, REFERENCES).overall["CIDEr"] == 0
    assert "CIDEr is 0" in caplog.text


@pytest.mark.parametrize(("predictions", "message"), [({}, "no predictions"), ({"owl": "an owl"}, "'owl'")])
def test_nothing_to_compare_is_refused(predictions, message):
    with pytest.raises(PipelineError, match=message):
        Scorer().score(predictions, REFERENCES)


@pytest.mark.parametrize(
    ("failure", "message"),
    [("sys.exit('out of memory')", "out of memory"), ("print('0,5', flush=True)", "'0,5'")],
)
def test_a_failed_meteor_is_reported_and_then_replaced_once(fake_java, tmp_path, failure, message):
    fake_java(FLAKY_JAVA.format(failure=failure))
    with Scorer() as scorer:
        with pytest.raises(PipelineError, match=f"(?s)METEOR.*{message}"):
            scorer.score(PREDICTIONS, REFERENCES)
        for predictions in (PREDICTIONS, dict.fromkeys(REFERENCES, "a cat")):
            assert scorer.score(predictions, REFERENCES).overall["METEOR"] == 50
    assert (tmp_path / "bin" / "java.starts").read_text() == "xx"


def test_a_tokeniser_that_loses_lines_is_caught(fake_java):
    with pytest.raises(PipelineError, match="1 lines for 2 captions"):
        tokenize_captions(["a", "b"], fake_java("print('a b')"))


@pytest.mark.slow
def test_importing_loads_nothing_heavy():
    source = (
        "import sys, pipeline.scoring.predictions, pipeline.labels.triples\n"
        "print(*{'torch', 'nltk', 'textblob', 'lemminflect', 'spacy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True).split() == []

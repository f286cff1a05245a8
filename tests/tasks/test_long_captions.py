"""By default a captioner learns and writes captions whole, however long they are."""

from pipeline.captioning import load_model
from tasks import Train

LONG = " ".join(f"word{number}" for number in range(40))
TRANSFORMER = "max_words=0,width=32,min_count=1,dropout=0,feature_dropout=0,keep_last=true,learning_rate=0.01"


def lengthen(pictures):
    table = pictures.dataset / "captions.csv"
    table.write_text(table.read_text().replace(" picture,", f" {LONG},"))


def test_a_model_of_short_captions_learns_long_ones_whole(pictures, tmp_path):
    pictures.run(Train, TRANSFORMER, captioners="transformer")
    lengthen(pictures)
    flags = {"captioners": "transformer", "init_from": pictures.only("trained/*/")}
    done = pictures.run(Train, f"{TRANSFORMER},min_steps=50", work_dir=tmp_path / "long", **flags)
    assert "are cut" not in done.log
    with load_model(next(tmp_path.glob("long/trained/*/"))) as model:
        assert model.caption(pictures.dataset / "p00.bmp") == f"a dark {LONG}"


def test_an_ensemble_and_its_members_fit_the_longest_caption(pictures):
    lengthen(pictures)
    pictures.run(Train, f"{TRANSFORMER},min_steps=50,of=transformer", captioners="best")
    with load_model(pictures.only("trained/best-*/")) as model:
        assert model.caption(pictures.dataset / "p00.bmp") == f"a dark {LONG}"

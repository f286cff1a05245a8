"""Each format's sample is laid out as it is published, and one contract holds for them all."""

import json
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.errors import DataError
from data.readers import id_aliases, read_corpus
from data.readers.discovery import recognise
from data.readers.registry import BESIDE_MEDIA, FORMATS

CAT, DOG = "a cat sits in a café", 'a dog, called "Rex", runs'
TIMES = "00.00.51.926-00.00.54.129"
LSMDC_TIMES = "\t00.00.51.926\t00.00.54.129" * 2
CHARADES_HEADER = "id,subject,scene,script,objects,descriptions,actions,length\n"
DOG_CELL = '"a dog, called ""Rex"", runs"'


@dataclass(frozen=True)
class Example:
    format: str
    files: dict[str, str]
    train: tuple[str, str]  # the id and the media of the item with the captions CAT and DOG
    test: tuple[str, str]  # and of the item with CAT alone


def as_json(value):
    return json.dumps(value, ensure_ascii=False, indent=1)


def msrvtt_file(number, split, captions):
    video = {"video_id": f"video{number}", "split": split, "category": 9, "url": f"u{number}"}
    sentences = [{"video_id": f"video{number}", "caption": caption, "sen_id": 0} for caption in captions]
    return as_json({"videos": [video | {"start time": 137.7, "end time": 149.4}], "sentences": sentences})


def coco_file(number, captions):
    annotations = [{"image_id": number, "id": 0, "caption": caption} for caption in captions]
    return as_json({"images": [{"id": number, "file_name": f"{number:012}.jpg"}], "annotations": annotations})


def karpathy_image(name, number, split, captions):
    sentences = [{"raw": caption, "tokens": []} for caption in captions]
    return {"filepath": "val2014", "filename": name, "cocoid": number, "split": split, "sentences": sentences}


def llava_row(image, answer):
    turns = [{"from": "human", "value": "<image>\nWhat is it?"}, {"from": "gpt", "value": answer}]
    return {"id": answer, "image": image, "conversations": turns}


MSVD_TRAIN = ("-aaaa_aaaaa_5_15", "YouTubeClips/-aaaa_aaaaa_5_15.avi")
MSVD_TEST = ("zzzzzzzzzzz_0_9", "YouTubeClips/zzzzzzzzzzz_0_9.avi")
MSVD_MAPPING = "-aaaa_aaaaa_5_15 vid1\nzzzzzzzzzzz_0_9 vid1970\n"
MOVIE_TRAIN = (f"0001_A_Film_{TIMES}", f"avi/0001_A_Film/0001_A_Film_{TIMES}.avi")
MOVIE_TEST = (f"0002_B_{TIMES}", f"avi/0002_B/0002_B_{TIMES}.avi")

EXAMPLES = {
    "msr-vtt": Example(
        "msr-vtt",
        {
            "train_val_videodatainfo.json": msrvtt_file(0, "train", [CAT, DOG]),
            "test_videodatainfo.json": msrvtt_file(7010, "test", [CAT]),
            "test_videodatainfo_nosen.json": msrvtt_file(7010, "test", []),
        },
        ("video0", "TrainValVideo/video0.mp4"),
        ("video7010", "TestVideo/video7010.mp4"),
    ),
    "msvd sents": Example(
        "msvd",
        {
            "sents_train_lc_nopunc.txt": f"vid1\t{CAT}\nvid1\t{DOG}\n",
            "sents_test_lc_nopunc.txt": f"vid1970\t{CAT}\n",
            "youtube_mapping.txt": MSVD_MAPPING,
        },
        MSVD_TRAIN,
        MSVD_TEST,
    ),
    "msvd corpus": Example(
        "msvd",
        {
            "video_corpus.csv": "VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description\n"
            f"-aaaa_aaaaa,5,15,1,clean,9,English,{CAT}\n\n"
            "-aaaa_aaaaa,5,15,2,clean,9,German,eine Katze\n"
            "-aaaa_aaaaa,5,15,3,clean,9,English,\n"
            f"-aaaa_aaaaa,5.0,15.0,4,unverified,9,English,{DOG_CELL}\n"
            "ggggggggggg,1,2,5,clean,9,English,a clip that is not in the archive\n"
            f"zzzzzzzzzzz,0,9,6,clean,9,English,{CAT}\n",
            "youtube_mapping.txt": MSVD_MAPPING,
        },
        MSVD_TRAIN,
        MSVD_TEST,
    ),
    "msvd descriptions": Example(
        "msvd",
        {
            "AllVideoDescriptions.txt": "# One caption a line\n\n"
            f"-aaaa_aaaaa_5_15 {CAT}\n-aaaa_aaaaa_5_15 {DOG}\nzzzzzzzzzzz_0_9 {CAT}\n"
        },
        MSVD_TRAIN,
        MSVD_TEST,
    ),
    "charades": Example(
        "charades",
        {
            "Charades_v1_train.csv": f'{CHARADES_HEADER}K7K7K,S1,Hall,a plan,,"{CAT};{DOG_CELL[1:]},,9.5\n',
            "Charades_v1_test.csv": f"{CHARADES_HEADER}1E234,S2,Hall,a plan,bed,{CAT},c001 0.0 12.0,9.5\n",
        },
        ("K7K7K", "Charades_v1_480/K7K7K.mp4"),
        ("1E234", "Charades_v1_480/1E234.mp4"),
    ),
    "mpii-md": Example(
        "mpii-md",
        {
            "annotations-someone.csv": f"{MOVIE_TRAIN[0]}\t{CAT}\n{MOVIE_TRAIN[0]}\t{DOG}\n"
            f"{MOVIE_TEST[0]}\t{CAT}\n",
            "annotations-original.csv": f"{MOVIE_TRAIN[0]}\ta sentence with names\n",
            "dataSplit.txt": "0001_A_Film\ttraining\n0002_B\ttest\n",
        },
        MOVIE_TRAIN,
        MOVIE_TEST,
    ),
    "lsmdc": Example(
        "lsmdc",
        {
            "LSMDC16_annos_training_someone.csv": "".join(
                f"{MOVIE_TRAIN[0]}{LSMDC_TIMES}\t{caption}\n" for caption in (CAT, DOG)
            ),
            "LSMDC16_annos_training.csv": f"{MOVIE_TRAIN[0]}{LSMDC_TIMES}\ta sentence with names\n",
            "LSMDC16_annos_test.csv": f"{MOVIE_TEST[0]}{LSMDC_TIMES}\t{CAT}\n",
            "LSMDC16_annos_blindtest.csv": f"0003_C_{TIMES}{LSMDC_TIMES}\n",
        },
        MOVIE_TRAIN,
        MOVIE_TEST,
    ),
    "vatex": Example(
        "vatex",
        {
            "vatex_training_v1.0.json": as_json(
                [{"videoID": "aaaaa_aaaaa_000010_000020", "enCap": [CAT, DOG], "chCap": ["ni hao"]}]
            ),
            "vatex_public_test_english_v1.1.json": as_json(
                [{"videoID": "bbbbbbbbbbb_000000_000010", "enCap": [CAT]}]
            ),
            "vatex_private_test_without_annotations.json": as_json([{"videoID": "c_000000_000010"}]),
        },
        ("aaaaa_aaaaa_000010_000020", "videos/aaaaa_aaaaa_000010_000020.mp4"),
        ("bbbbbbbbbbb_000000_000010", "videos/bbbbbbbbbbb_000000_000010.mkv"),
    ),
    "flickr8k": Example(
        "flickr8k",
        {
            "Flickr8k_text/Flickr8k.token.txt": f"1_a.jpg#0\t{CAT}\n1_a.jpg#1\t{DOG}\n"
            f"2_b.jpg#0\t{CAT}\n3_c.jpg.1#0\tin no split\n",
            "Flickr8k_text/Flickr8k.lemma.token.txt": "1_a.jpg#0\ta cat sit\n",
            "Flickr8k_text/Flickr_8k.trainImages.txt": "1_a.jpg\n",
            "Flickr8k_text/Flickr_8k.testImages.txt": "2_b.jpg\n",
            "Flickr8k_text/ExpertAnnotations.txt": "1_a.jpg\t2_b.jpg#0\t1\t1\t2\n",
        },
        ("1_a", "Flicker8k_Dataset/1_a.jpg"),
        ("2_b", "Flicker8k_Dataset/2_b.jpg"),
    ),
    "flickr30k token": Example(
        "flickr30k",
        {
            "results_20130124.token": f"10.jpg#0\t{CAT}\n10.jpg#1\t{DOG}\n20.jpg#0\t{CAT}\n",
            "train.txt": "10\n",
            "test.txt": "20\n",
        },
        ("10", "flickr30k-images/10.jpg"),
        ("20", "flickr30k-images/20.jpg"),
    ),
    "flickr30k csv": Example(
        "flickr30k",
        {
            "results.csv": "image_name| comment_number| comment\n"
            f"10.jpg| 0| {CAT}\n10.jpg| 1   {DOG}\n20.jpg| 0| {CAT}\n",
            "train.txt": "10\n",
            "test.txt": "20\n",
        },
        ("10", "images/10.jpg"),
        ("20", "images/20.jpg"),
    ),
    "coco": Example(
        "coco",
        {
            "annotations/captions_train2017.json": coco_file(9, [CAT, DOG]),
            "annotations/captions_test2017.json": coco_file(25, [CAT]),
            "annotations/captions_val2014.json": coco_file(9, ["the earlier release"]),
            "annotations/instances_train2017.json": as_json({"images": [], "annotations": [{"image_id": 9}]}),
        },
        ("9", "train2017/000000000009.jpg"),
        ("25", "test2017/000000000025.jpg"),
    ),
    "karpathy": Example(
        "karpathy",
        {
            "dataset_coco.json": as_json(
                {
                    "images": [
                        karpathy_image("COCO_9.jpg", 9, "restval", [CAT, DOG]),
                        karpathy_image("COCO_25.jpg", 25, "test", [CAT]),
                    ]
                }
            )
        },
        ("9", "val2014/COCO_9.jpg"),
        ("25", "val2014/COCO_25.jpg"),
    ),
    "huggingface split folders": Example(
        "huggingface",
        {
            "data/train/metadata.csv": f"file_name,text\n0.mp4,{CAT}\n0.mp4,{DOG_CELL}\n",
            "data/test/metadata.jsonl": json.dumps({"file_name": "0.mp4", "text": CAT}),
        },
        ("train/0", "data/train/0.mp4"),
        ("test/0", "data/test/0.mp4"),
    ),
    "huggingface at the top": Example(
        "huggingface",
        {"metadata.csv": f"file_name,text\ntrain/a.png,{CAT}\ntrain/a.png,{DOG_CELL}\ntest/b.png,{CAT}\n"},
        ("a", "train/a.png"),
        ("b", "test/b.png"),
    ),
    "ids to captions": Example(
        "keyed",
        {"train.json": as_json({"a": [CAT, DOG]}), "test.json": as_json({"b.mp4": CAT})},
        ("a", "videos/a.mp4"),
        ("b", "videos/b.mp4"),
    ),
    "chat": Example(
        "chat",
        {
            "train.json": as_json([llava_row("a.jpg", CAT), llava_row("a.jpg", DOG), llava_row(None, "4")]),
            "test.jsonl": json.dumps(
                {
                    "messages": [
                        {"role": "user", "content": [{"type": "video", "video": "b.mp4"}, {"text": "What?"}]},
                        {"role": "assistant", "content": [{"type": "text", "text": CAT}]},
                    ]
                }
            ),
        },
        ("a", "images/a.jpg"),
        ("b", "videos/b.mp4"),
    ),
    "index": Example(
        "index",
        {
            "index.csv": "file,caption,split,checked,model_caption\n"
            f"a.mp4,{CAT},train,,a dog\na.mp4,{DOG_CELL},train,x,{DOG_CELL}\nb.mp4,{CAT},test,,a dog\n"
            "c.mp4,a dog,test,,a dog\n"
        },
        ("a", "videos/a.mp4"),
        ("b", "videos/b.mp4"),
    ),
    "table a split": Example(
        "table",
        {
            "train.csv": f"video,caption\na.mp4,{CAT}\na.mp4,{DOG_CELL}\n",
            "test.tsv": f"video\tcaption\nb.mp4\t{CAT}\n",
        },
        ("a", "videos/a.mp4"),
        ("b", "videos/b.mp4"),
    ),
}
every_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=list(EXAMPLES))


def write(folder, files, encoding="utf-8", newline="\n"):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding=encoding, newline=newline)


def media_of(example):
    return {example.train[1]: "", example.test[1]: ""}


def test_every_format_has_an_example():
    assert {example.format for example in EXAMPLES.values()} == FORMATS.keys() - {
        data_format.name for data_format in BESIDE_MEDIA
    }


@every_example
@pytest.mark.parametrize(
    "encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_a_folder_is_recognised_and_read(tmp_path, example, encoding, newline):
    write(tmp_path, example.files | media_of(example) | {"README.txt": "Videos, and more"}, encoding, newline)
    corpus = read_corpus(tmp_path)
    assert corpus.format == example.format
    assert {(item.id, item.media, item.split, item.captions, item.start) for item in corpus.items} == {
        (*example.train, "train", (CAT, DOG), None),
        (*example.test, "test", (CAT,), None),
    }


@every_example
def test_items_stay_when_their_media_are_absent(tmp_path, example):
    write(tmp_path, example.files)
    assert {item.id for item in read_corpus(tmp_path).items} == {example.train[0], example.test[0]}


@every_example
def test_media_may_lie_elsewhere(tmp_path, example):
    write(tmp_path / "set", example.files)
    write(tmp_path / "disk", media_of(example))
    corpus = read_corpus(tmp_path / "set", tmp_path / "disk")
    assert {corpus.media_path(item) for item in corpus.items} == {
        tmp_path / "disk" / name for name in media_of(example)
    }


@every_example
@settings(max_examples=20)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_with_its_name(tmp_path_factory, example, data):
    folder = tmp_path_factory.mktemp("damaged")
    write(folder, example.files)
    _, sources = recognise(folder)
    path = data.draw(st.sampled_from(sources.captions + sources.companions))
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    end = start + data.draw(st.integers(0, 30))
    patch = data.draw(st.binary(max_size=3) | st.sampled_from([b'"', b"null", b"[]", b"\t", b"\n", b"{}"]))
    path.write_bytes(content[:start] + patch + content[end:])
    try:
        ids = [item.id for item in read_corpus(folder).items]
    except DataError as error:
        assert str(folder) in str(error)
    else:
        assert len(ids) == len(set(ids)) > 0


def test_msrvtt_keeps_categories_sources_and_repeated_captions(tmp_path):
    write(tmp_path, {"videodatainfo.json": msrvtt_file(3, "validate", [CAT, CAT])})
    (item,) = read_corpus(tmp_path).items
    assert (item.split, item.category, item.group, item.captions) == ("val", "9", "u3", (CAT, CAT))


def test_two_releases_of_msrvtt_are_not_mixed(tmp_path):
    write(tmp_path, {"a.json": msrvtt_file(3, "test", [CAT]), "b.json": msrvtt_file(3, "train", [CAT])})
    with pytest.raises(DataError, match="one release"):
        read_corpus(tmp_path)


def test_msvd_numbers_are_aliases_and_may_name_the_files(tmp_path):
    write(tmp_path, EXAMPLES["msvd sents"].files | {"vid1970.mp4": ""})
    path = tmp_path / "sents_test_lc_nopunc.txt"
    assert id_aliases(path) == {"vid1": MSVD_TRAIN[0], "vid1970": MSVD_TEST[0]}
    assert [(item.id, item.media) for item in read_corpus(path).items] == [(MSVD_TEST[0], "vid1970.mp4")]


def test_msvd_without_its_mapping_is_split_by_number(tmp_path):
    write(tmp_path, {"sents_all.txt": "".join(f"vid{n}\t{CAT}\n" for n in (1200, 1201, 1300, 1301))})
    assert [item.split for item in read_corpus(tmp_path).items] == ["train", "val", "val", "test"]


def test_charades_carves_a_fixed_validation_set_from_train(tmp_path):
    def validation_ids(numbers):
        rows = "".join(f"V{number},S,Hall,a plan,,{CAT},,9\n" for number in numbers)
        write(tmp_path, {"Charades_v1_train.csv": f"A title\n{CHARADES_HEADER}{rows}"})
        return {item.id for item in read_corpus(tmp_path).split("val")}

    whole = validation_ids(range(1000))
    assert 70 < len(whole) < 130
    assert validation_ids(range(999, 499, -1)) == {name for name in whole if int(name[1:]) >= 500}


def test_vatex_cuts_its_clip_out_of_a_whole_video(tmp_path):
    write(tmp_path, EXAMPLES["vatex"].files | {"aaaaa_aaaaa.mp4": ""})
    (item,) = read_corpus(tmp_path).split("train")
    assert (item.media, item.start, item.end) == ("aaaaa_aaaaa.mp4", 10, 20)


def test_a_file_in_an_annotations_folder_finds_the_media_above(tmp_path):
    write(tmp_path, EXAMPLES["coco"].files | media_of(EXAMPLES["coco"]))
    corpus = read_corpus(tmp_path / "annotations/captions_train2017.json")
    assert [corpus.media_path(item) for item in corpus.items] == [tmp_path / "train2017/000000000009.jpg"]


def test_two_data_sets_in_one_folder_are_named(tmp_path):
    write(tmp_path, EXAMPLES["charades"].files | EXAMPLES["vatex"].files)
    with pytest.raises(DataError, match=r"\(charades\) and .*\(vatex\)"):
        read_corpus(tmp_path)


def test_predictions_beside_a_published_data_set_are_passed_over(tmp_path):
    predictions = as_json([{"image_id": "video0", "caption": CAT}])
    write(tmp_path, EXAMPLES["msr-vtt"].files | {"predictions.json": predictions})
    assert read_corpus(tmp_path).format == "msr-vtt"


def test_media_alone_are_a_data_set(tmp_path):
    record = as_json({"items": [{"media": "a.b.c.MP4", "captions": []}]})
    names = ["a.b.c.MP4", "x/1.jpg", "y/1.jpg", "._a.b.c.MP4", "notes.md"]
    write(tmp_path, dict.fromkeys(names, "") | {"work/record.json": record})
    corpus = read_corpus(tmp_path)
    assert corpus.format == "media"
    assert [(item.id, item.captions) for item in corpus.items] == [("a.b.c", ()), ("x/1", ()), ("y/1", ())]


def test_a_table_that_is_not_understood_is_pointed_out(tmp_path, caplog):
    write(tmp_path, {"a.mp4": "", "labels.csv": f"video,legende\na.mp4,{CAT}\n"})
    assert read_corpus(tmp_path).format == "media"
    assert "labels.csv" in caplog.text


def clips_of(corpus):
    return [(item.media, item.split, item.start, item.end, *item.captions) for item in corpus.items]


def test_activitynet_captions_and_youcook2(tmp_path):
    video = {"duration": 9.5, "timestamps": [[0, 1.5], [1, 9]], "sentences": [CAT, f" {DOG}"]}
    write(tmp_path / "net", {"v_a.mkv": "", "train.json": as_json({"v_a": video})})
    steps = [{"segment": [0, 1.5], "id": 0, "sentence": CAT}, {"segment": [1, 9], "id": 1, "sentence": DOG}]
    video = {"duration": 9.5, "subset": "training", "video_url": "http://x/1", "annotations": steps}
    write(tmp_path / "cook", {"v_a.mkv": "", "youcookii.json": as_json({"database": {"v_a": video}})})
    for name in ("net", "cook"):
        assert clips_of(read_corpus(tmp_path / name)) == [
            ("v_a.mkv", "train", 0, 1.5, CAT),
            ("v_a.mkv", "train", 1, 9, DOG),
        ]


def test_a_mapping_of_predictions_does_not_get_in_a_tables_way(tmp_path):
    write(tmp_path, EXAMPLES["table a split"].files | {"test_captions.json": as_json({"b": [CAT]})})
    assert read_corpus(tmp_path).format == "table"


@pytest.mark.parametrize("names", [("a/0.png", "b/0.png"), ("0.png", "0.png")])
def test_coco_images_of_one_name_keep_their_own_files(tmp_path, names):
    folders = ("a", "b") if "/" in names[0] else ("train2017", "test2017")
    for split, name, folder in zip(("train", "test"), names, folders, strict=True):
        content = {"images": [{"id": 1, "file_name": name}], "annotations": [{"image_id": 1, "caption": CAT}]}
        write(tmp_path, {f"{split}.json": as_json(content), f"{folder}/0.png": ""})
    found = {(item.id, item.split, item.media) for item in read_corpus(tmp_path).items}
    assert found == {("1@train", "train", f"{folders[0]}/0.png"), ("1", "test", f"{folders[1]}/0.png")}


def test_several_ids_of_one_file_share_a_split_and_are_pointed_out(tmp_path, caplog):
    images = [{"id": number, "file_name": f"{number % 5}.png"} for number in range(100)]
    annotations = [{"image_id": number, "caption": CAT} for number in range(100)]
    write(tmp_path, {"captions.json": as_json({"images": images, "annotations": annotations})})
    assert len({(item.media, item.split) for item in read_corpus(tmp_path).items}) == 5
    assert "same file as another: 95" in caplog.text


def test_a_table_takes_flickrs_lists_of_splits(tmp_path):
    lists = {"Flickr_8k.trainImages.txt": "1.jpg\n", "Flickr_8k.devImages.txt": "2.jpg\n"}
    write(
        tmp_path, lists | {"captions.txt": "image,caption\n" + "".join(f"{n}.jpg,{CAT}\n" for n in (1, 2, 3))}
    )
    assert [(item.id, item.split) for item in read_corpus(tmp_path).items] == [("1", "train"), ("2", "val")]


def test_eval_is_the_validation_split_only_beside_others(tmp_path):
    rows = "file_name,text\n" + "".join(f"{n}.mp4,{CAT}\n" for n in range(5))
    write(tmp_path, {"eval/metadata.csv": rows})
    assert not read_corpus(tmp_path).has_own_splits
    write(tmp_path, {"train/metadata.csv": rows})
    assert [item.id for item in read_corpus(tmp_path).split("val")] == [f"eval/{n}" for n in range(5)]


def test_what_stands_in_for_the_data_is_named(tmp_path, caplog):
    write(tmp_path, {"videos.zip": ""})
    with pytest.raises(DataError, match="such as videos.zip. Unpack them"):
        read_corpus(tmp_path)
    write(tmp_path, EXAMPLES["table a split"].files)
    read_corpus(tmp_path)
    assert "such as videos.zip. Unpack them" in caplog.text
    write(tmp_path / "clone", {"a.mp4": "", "train.csv": "version https://git-lfs.github.com/spec/v1\n"})
    read_corpus(tmp_path / "clone")
    assert "train.csv is a Git LFS pointer" in caplog.text

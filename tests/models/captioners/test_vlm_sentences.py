import pytest

from models.captioners.vlm_sentences import is_label, sentence_ends, shorten


@pytest.mark.parametrize(
    "marked",
    [
        "Prof. Ito meets Lt. Col. J. R. Smith Jr. at St. Anne's, Mt. Hope.| They talk.|",
        "At 9 a.m. Monday the U.S. Army paid $3.50, i.e. 1,000 yen, on example.com.| Why?|",
        "She lives in the U.S.| The flag is on a TV.| Behind it is No. 5, approx. 3 m tall.|",
        "DR. LEE VS. MR. HE is shown (see Fig. 2. It is red).| It's a dog's.| Wow!|",
        'A sign says "Stop. Go back" and "Wait."| A 12" pizza is hot.| He says "Hi!" and leaves.|',
        "There are two:\n1. A cat.|\n2. A dog.| A third",
        "a man sings.| a dog barks.| a",
        "他说：“好。走吧。”|然后走了。|猫在睡觉！|狗",
        "यह बिल्ली है।| هل هذا قط؟| Это А. С. Пушкин.| Он",
    ],
)
def test_sentence_ends(marked):
    text = marked.replace("|", "") + " "
    assert list(sentence_ends(text)) == [
        len(marked[:at].replace("|", "")) for at, c in enumerate(marked) if c == "|"
    ]


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("One falls. Two rise. Three| fall", "One falls. Two rise."),
        ("One falls. Two rise.| Three", "One falls. Two rise."),
        ("One falls. It costs 3.|5", "One falls."),
        ("He greets Mrs.| Ray", "He greets Mrs."),
        ("A man skate|boards", "A man"),
        ("A man, tall,| and", "A man, tall"),
        ("A man skates|.", "A man skates"),
        ("Skate|boards", "Skate"),
        ("iPhone 在桌|子上", "iPhone 在桌"),
    ],
)
def test_a_long_answer_ends_at_a_sentence_or_else_at_a_word(marked, expected):
    assert shorten(marked.replace("|", ""), marked.index("|")) == expected


@pytest.mark.parametrize(
    "text", ["St. Anne's Hall.", "Prof. Kim, Head of the Lab.", "SALE 50% OFF.", "Live news."]
)
def test_a_name_or_a_title_is_a_label(text):
    assert is_label(text)


@pytest.mark.parametrize(
    "text", ["Dr. Li speaks.", 'A sign says "CUBA".', "Dogs are playing.", "猫在睡觉。", ""]
)
def test_a_sentence_is_not_a_label(text):
    assert not is_label(text)

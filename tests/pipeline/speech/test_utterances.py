from hypothesis import given
from hypothesis import strategies as st

from pipeline.speech.utterances import Utterance, sentences, split_words, text_of, without_repeats


@given(st.text("ab 東京。", min_size=1).filter(str.strip))
def test_a_text_is_whole_again_after_it_is_split(text):
    assert "".join(split_words(text)).strip() == text.strip()


def test_words_are_grouped_at_full_stops_and_pauses_and_not_at_titles():
    words = [
        *Utterance.evenly_timed(0, 4, "Ask Mr. Hale. He knows").words,
        *Utterance.evenly_timed(6, 7, "more").words,
    ]
    assert [text_of(sentence) for sentence in sentences(words)] == ["Ask Mr. Hale.", "He knows", "more"]


def test_a_voice_that_two_microphones_recorded_is_kept_once_and_another_voice_is_kept():
    first = Utterance.evenly_timed(0, 3, "we opened the harbour bridge")
    again = Utterance.evenly_timed(0.1, 3, "we open the harbour bridge", track=1)
    other = Utterance.evenly_timed(1, 3, "wir haben die Brücke eröffnet", track=2)
    later = Utterance.evenly_timed(9, 12, first.text, track=1)
    assert without_repeats([later, other, again, first]) == [first, other, later]

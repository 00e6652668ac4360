"""One encoding for a text however it comes, and words of any script."""

import json
import unicodedata
from dataclasses import asdict

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from elmhead.data.encoders import Tokens, Unreadable, Words, texts


def byte_tokens(**settings):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    engine = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    engine.pre_tokenizer = pre_tokenizers.ByteLevel()
    return Tokens(engine.to_str(), 40, **settings)


def test_a_text_is_the_same_however_it_is_carried(tmp_path):
    text = "Un café\nà Zürich"
    carried = "\ufeff " + unicodedata.normalize("NFD", text).replace("\n", "\r\n") + "\r\n"
    (path := tmp_path / "a.txt").write_bytes(carried.encode())
    for encoder in (Words.fitted([[text]], 10, 8), byte_tokens(tidy=True)):
        assert encoder([path, carried]).tolist() == encoder([text, text]).tolist()
    assert byte_tokens()([carried]).tolist() != byte_tokens()([text]).tolist()  # format 1 took a str as it was


def test_words_of_any_script_stay_whole():
    words = ["ไม่", "ไม้", "हिन्दी", "مُحَمَّد", "café", "cafe", "it's", "abc", "映", "画"]
    encoder = Words.fitted([[" ".join(words[:-3]) + " abc映画"]], 100, 20)
    assert encoder.words == [texts.word_hash(word) for word in words]


@given(st.text(st.characters(codec="ascii") | st.sampled_from("a1'_ ")))
def test_both_patterns_find_the_same_words_in_ascii(text):
    assert texts.PLAIN_WORD.findall(text) == regex.findall(texts.WORD, text)


def test_no_word_is_stored_in_clear():
    assert "smith" not in json.dumps(asdict(Words.fitted([["write to jo.smith@example.com"]], 100, 8)))


def test_an_unreadable_text_is_named(tmp_path):
    (tmp_path / "latin.txt").write_bytes(b"caf\xe9")
    for name in ("latin.txt", "gone.txt"):
        with pytest.raises(Unreadable, match=name):
            byte_tokens()([tmp_path / name])

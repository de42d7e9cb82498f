"""Spans must follow the words of the text, whichever way a tokenizer cuts it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from bertune.config.schema import TaskOptions
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.data.rows import Rows
from bertune.data.words import TokenWords, is_inside_word, word_spans
from bertune.tasks import TASK_TYPES
from bertune.tasks.base import Example, SequenceOutput
from bertune.tasks.metrics.spans import match

# The text before an entity, the entity, and the text after it.
SENTENCES = [
    ("we flew to ", "Lisbon", ", then home"),
    ('they said "', "New Delhi", '".'),
    ("", "Oslo", "'s harbour"),
    ("two  spaces\r\n ", "Quito", "\n"),
    ("at ", "Cafe\u0301 Zoe\u0308", "!"),
    ("love ", "Lisbon", "😀👩‍🚀"),
    ("我们住在", "南京", "。天气好"),
    ("", "南京", "很大"),
    ("우리는 ", "부산", "에서 산다"),
    ("เราไป", "ภูเก็ต", "กัน"),
]


def make_tokenizer(kind):
    """A small one of each family. Its pieces are learnt from the parts of the sentences, so none spans two parts."""
    if kind == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="?"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        letters = set(tokenizer.normalizer.normalize_str("".join(map("".join, SENTENCES)))) - set("😀👩🚀") | {"?"}
        pieces = [prefix + letter for letter in sorted(letters) for prefix in ("", "##")]
        tokenizer.model = models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="?")
        return tokenizer
    if kind == "byte-level":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(vocab_size=330, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
        tokenizer.train_from_iterator([part for parts in SENTENCES for part in parts], trainer)
        return tokenizer
    pieces = ["?", "▁", "▁to", "Lis", "bon,", "bon", "南京", "住在", *sorted(set("".join(map("".join, SENTENCES))))]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    steps = [pre_tokenizers.WhitespaceSplit()] if kind == "sentencepiece, spaces dropped" else []
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, pre_tokenizers.Metaspace()])
    return tokenizer


@pytest.fixture(scope="module", params=["wordpiece", "byte-level", "sentencepiece", "sentencepiece, spaces dropped"])
def encoder(request):
    return TextEncoder(make_tokenizer(request.param), TextSettings(False, 128, "windows"))


def perfect_answer(task, encoder, text, label):
    """The answer of a model whose outputs are exactly its training targets."""
    (tokens,) = task.tokenize(encoder, [text], True)
    (sequence,) = task.encode(Example(tokens, 0, label, task.framing(encoder, 128), (), None))
    outputs = np.eye(len(task.labels))[sequence.targets] if task.NAME == "tagging" else 20.0 * sequence.targets
    return task.answer(text, tokens, [SequenceOutput(sequence, outputs)], encoder)["prediction"]


def tag(encoder, sentences):
    texts = [("".join(parts),) for parts in sentences]
    rows = Rows.given(texts, [[[len(before), len(before + name), "LOC"]] for before, name, _ in sentences])
    task = TASK_TYPES["tagging"].fit(rows, TaskOptions())
    answers = [perfect_answer(task, encoder, *row) for row in zip(texts, task.labels_of(rows), strict=True)]
    return [[one["text"] for one in answer] for answer in answers]


def test_a_tagger_that_has_learnt_its_targets_finds_exactly_the_entities(encoder):
    assert tag(encoder, SENTENCES) == [[name] for _, name, _ in SENTENCES]


def test_so_does_a_model_that_answers_questions(encoder):
    for before, name, after in SENTENCES:
        label = [{"text": name, "start": len(before)}]
        assert perfect_answer(TASK_TYPES["qa"](), encoder, ("to", before + name + after), label) == name


def test_where_entities_are_parts_of_words_the_tagger_gives_parts():
    encoder = TextEncoder(make_tokenizer("wordpiece"), TextSettings(False, 128, "windows"))
    assert tag(encoder, [("to ", "Oslo", "ssa"), ("to ", "Quito", "sta")]) == [["Oslo"], ["Quito"]]


def test_a_character_keeps_its_marks_and_an_emoji_stays_whole():
    words = ["Zoe\u0308", "👩‍🚀", "🇵🇹", "दिल्ली", ",", "南", "京", "B2B", "ก็", "co\u00adop"]
    text = "".join(words) + "\u200e"
    assert [text[start:end] for start, end in word_spans(text)] == words


@given(st.text("ab1 \n,'南。😀", max_size=20))
def test_every_visible_character_is_in_one_word_and_every_token_has_one(encoder, text):
    ((tokens,),) = encoder.tokenize([(text,)], spans=True)
    words = TokenWords(text, tokens.spans)
    assert "".join(text[start:end] for start, end in words.spans) == "".join(text.split())
    assert not any(is_inside_word(text, place) for place in words.spans.ravel().tolist())
    assert words.word_ids[words.first_tokens].tolist() == list(range(len(words)))


def test_a_chinese_answer_gets_credit_for_its_characters():
    assert match("南京", ["南京市"]) == pytest.approx((0, 0.8))

"""What is particular to each task, against the field's own references."""

import itertools
import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn
from torchmetrics.functional.text import squad

import bertune
from bertune.config.schema import FileOptions
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.data.files import read_table
from bertune.data.rows import Rows
from bertune.data.words import Words
from bertune.tasks import TASK_TYPES
from bertune.tasks.masking import chosen_count, corrupt, sentence_pair
from bertune.tasks.metrics.spans import match
from task_toys import write_task
from toys import CUES, FILLER, WORDS, on, toy_rows, weights_of, write_csv, write_json_lines

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TAGS = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
tag = st.sampled_from(TAGS)


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore::FutureWarning:seqeval")
@given(st.lists(st.lists(st.tuples(tag, tag), min_size=1, max_size=12), min_size=1, max_size=6))
def test_entity_scores_equal_seqevals(sentences):
    task, texts = TASK_TYPES["tagging"](TAGS), [(Words.join("w" * len(words)),) for words in sentences]
    sides = [[[pair[side] for pair in words] for words in sentences] for side in (0, 1)]
    true, found = (task.labels_of(Rows.given(texts, tags)) for tags in sides)
    scores = task.scorer.score([{"label": a, "prediction": b} for a, b in zip(true, found, strict=True)])
    assert scores == pytest.approx({name: getattr(seqeval, f"{name}_score")(*sides) for name in scores}, abs=1e-6)


answer = st.lists(st.sampled_from(["the", "A", "cat", "cat,", "Cat", "sat", "1.5", "an't", "é"]), max_size=5).map(
    " ".join
)


@pytest.mark.quick
@given(answer, st.lists(answer, min_size=1, max_size=3))
def test_answers_are_compared_as_squad_does(predicted, answers):
    target = {"answers": {"text": answers, "answer_start": [0] * len(answers)}, "id": "0"}
    expected = squad({"prediction_text": predicted, "id": "0"}, target)
    assert match(predicted, answers) == pytest.approx(
        [expected[name].item() / 100 for name in ("exact_match", "f1")], abs=1e-5
    )


@pytest.mark.quick
@given(st.integers(5, 40), st.integers(0, 99))
def test_regression_and_multilabel_scores_match_scipy_and_scikit_learn(rows, seed):
    rng = np.random.default_rng(seed)
    true, predicted = rng.permutation(rows) // 2 * 1.0, rng.normal(size=rows)
    scores = TASK_TYPES["regression"]().scorer.score(
        [{"label": a, "prediction": b} for a, b in zip(true, predicted, strict=True)]
    )
    assert scores["pearson"] == pytest.approx(stats.pearsonr(true, predicted)[0], abs=1e-4)
    assert scores["spearman"] == pytest.approx(stats.spearmanr(true, predicted)[0], abs=1e-4)

    names, true, probabilities = np.array(list("abcd")), rng.random((rows, 4)) < 0.2, rng.random((rows, 4)) ** 3
    records = [
        {"label": list(names[a]), "probabilities": dict(enumerate(b))} for a, b in zip(true, probabilities, strict=True)
    ]
    scores = TASK_TYPES["multilabel"](list(names)).scorer.score(records)
    for average in ("micro", "macro"):
        expected = sklearn.f1_score(true, probabilities > 0.5, average=average, zero_division=0)
        assert scores[f"{average}_f1"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("cell", ["b|a", "a; b", "a,b", "['b', 'a']", '["a","b"]', ["A", "b"], [1, 1, 0]])
def test_sets_of_labels_are_read_however_they_are_written(train, tmp_path, cell):
    rows = [{"text": text, "labels": cell} for text, _ in toy_rows(4)]
    rows.append({"text": "okay", "labels": "c" if isinstance(cell, str) else [0, 0, 1] if 0 in cell else ["c"]})
    file = write_json_lines(tmp_path / "rows.jsonl", rows)
    settings = [f"data.train={file}", f"data.validation={file}", "data.test=null", "data.labels=[a,b,c]"]
    run = train("task=multilabel", *settings, "trainer.max_steps=1")
    assert [record["label"] for record in run.predictions("validation")] == [["a", "b"]] * 4 + [["c"]]


def test_a_list_of_labels_outranks_columns_of_flags(cli, tmp_path):
    rows = [
        (text, n % 2, n % 3 == 0, ['["caf\\u00e9"]', "['a' 'b']"][n % 2]) for n, (text, _) in enumerate(toy_rows(20))
    ]
    file = write_csv(tmp_path / "films.csv", rows, ("overview", "adult", "video", "categories"))
    report = json.loads(cli("check", file, "--task", "multilabel", "--json")[1])
    assert report["labels"] == {"a": 10, "b": 10, "café": 10}


def test_spearman_holds_for_a_large_split_full_of_ties():
    rng = np.random.default_rng(0)
    true = rng.choice([1.0, 5.0, 5.0], 100_000)
    predicted = true + rng.normal(0, 3, len(true))
    records = [{"label": a, "prediction": b} for a, b in zip(true, predicted, strict=True)]
    assert TASK_TYPES["regression"]().scorer.score(records)["spearman"] == pytest.approx(
        stats.spearmanr(true, predicted)[0], abs=1e-5
    )


@pytest.mark.parametrize(("up", "down"), [(1, 0), ("1.0", "0.0"), ("TRUE", "False"), ("x", "")])
def test_a_column_for_each_label_is_the_same_as_a_list(cli, train, tmp_path, up, down):
    sets = [["rude", "spam"], ["spam"], [], ["rude"]] * 3
    flags = [[up if name in labels else down for name in ("rude", "spam")] for labels in sets]
    rows = [(n, text, *row) for n, ((text, _), row) in enumerate(zip(toy_rows(12), flags, strict=True))]
    file = write_csv(tmp_path / "wide.csv", rows, ("id", "comment_text", "rude", "spam"))
    run = train("task=multilabel", f"data.train={file}", f"data.validation={file}", "data.test=null")
    assert [record["label"] for record in run.predictions("validation")] == sets

    def evaluate(rows, *names):
        return cli("evaluate", run.path, "--json", "--input", write_csv(file, rows, ("id", "comment_text", *names)))

    scores = json.loads(evaluate([(*row[:2], up, row[3], row[2]) for row in rows], "paid", "Spam", "Rude")[1])
    assert scores == pytest.approx(run.result["metrics"]["validation"] | {"rows": 12}, abs=1e-5)
    assert "no column for the label 'spam'" in evaluate(rows, "rude", "paid")[2]
    assert "row 14: the label 'spam' is '2'" in evaluate([*rows, (12, "a dull plot", up, 2)], "rude", "spam")[2]


def test_tags_on_words_and_spans_of_characters_are_the_same_labels(train, tmp_path):
    text, spans = "the actor was music scene", [(4, 9, "PER"), (14, 25, "WORK")]
    (iob1 := tmp_path / "iob1.conll").write_text(
        "the DT O\nactor NN I-PER\nwas V O\nmusic NN I-WORK\nscene NN I-WORK\n"
    )
    rows = [
        {"tokens": text.split(), "ner_tags": ["O", "B-PER", "O", "B-WORK", "I-WORK"]},
        {
            "text": text,
            "tokens": list(text),
            "entities": [{"start": start, "end": end, "label": name} for start, end, name in spans],
        },
    ]
    lines = enumerate(zip(*rows[0].values(), strict=True), 1)
    (numbered := tmp_path / "numbered.txt").write_text(
        "# id = O\n" + "".join(f"{n}\t{a}\t{b}\n" for n, (a, b) in lines)
    )
    for file in [iob1, numbered, *(write_json_lines(tmp_path / f"{n}.jsonl", [row]) for n, row in enumerate(rows))]:
        settings = [f"data.train={file}", f"data.validation={file}", "data.test=null", "monitor=null"]
        (record,) = train("task=tagging", *settings, "trainer.max_steps=1").predictions("validation")
        assert [(one["start"], one["end"], one["label"]) for one in record["label"]] == spans


@pytest.mark.parametrize(
    ("task", "rows", "message"),
    [
        ("regression", [{"text": "good", "label": "1"}, {"text": "bad", "label": "high"}], "row 2.*not a number"),
        ("tagging", [{"tokens": ["a", "b"], "tags": ["O"]}], "row 1: there are 1 tags for 2 words"),
        ("tagging", [{"text": "a film", "spans": [[0, 9, "X"]]}], "row 1: the span 0 to 9"),
        ("qa", [{"question": "it", "context": "a film", "answer": "plot"}], "row 1.*does not occur in its context"),
        ("choice", [{"text": "a film", "label": 0}], "columns of candidates"),
    ],
)
def test_a_bad_label_is_refused_with_its_row(train, tmp_path, task, rows, message):
    with pytest.raises(bertune.UserError, match=message):
        train(f"task={task}", f"data.train={write_json_lines(tmp_path / 'rows.jsonl', rows)}", "monitor=null")


@pytest.mark.parametrize("task", ["tagging", "pretrain"])
def test_accumulated_batches_weigh_every_token_alike(train, model_folder, tmp_path, task):
    settings = [*write_task(task, tmp_path)[1], f"model.name={model_folder(dropout=0.0)}", "data.max_length=64"]
    gradients = []
    record = on(
        before_optimizer_step=lambda _, module, __: gradients.append(
            module.network.model.get_input_embeddings().weight.grad.clone()
        )
    )
    for size, parts in [(24, 1), (5, 5)]:
        train(
            *settings,
            f"data.batch_size={size}",
            f"trainer.accumulate_grad_batches={parts}",
            "trainer.max_steps=1",
            callbacks=[record],
        )
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-3)


def test_the_pretraining_loss_is_the_stock_models(train, model_folder, tmp_path):
    losses = {}

    def stock(trainer, module, batch, index):
        def padded(values, filler=0):
            return torch.nn.utils.rnn.pad_sequence(values.split(batch.lengths.tolist()), True, filler)

        labels = torch.full_like(batch.ids, -100).index_copy(0, batch.output_tokens, batch.targets[:, 0])
        inputs = {
            "input_ids": padded(batch.ids),
            "token_type_ids": padded(batch.segments),
            "labels": padded(labels, -100),
        }
        apart = batch.targets[batch.cu_outputs[:-1], 1]
        losses["stock"] = module.network.model(
            **inputs, attention_mask=padded(batch.ids * 0 + 1), next_sentence_label=apart
        ).loss

    record = on(train_batch_start=stock, train_batch_end=lambda _, __, out, *___: losses.update(ours=out["loss"]))
    settings = [*write_task("pretrain", tmp_path)[1], "data.next_sentence=true", "trainer.max_steps=1"]
    run = train(*settings, f"model.name={model_folder(dropout=0.0)}", callbacks=[record])
    assert losses["ours"].item() == pytest.approx(losses["stock"].item(), rel=1e-4)
    assert "next_sentence_accuracy" in run.result["metrics"]["validation"]


def test_masking_and_false_pairs_come_at_berts_rates(model_folder):
    encoder = TextEncoder.like(
        transformers.AutoTokenizer.from_pretrained(model_folder()), TextSettings(True, 9, "head")
    )
    rng, ids = np.random.default_rng(0), np.full(40_000, 20)
    changed, output_tokens = corrupt(ids, np.arange(len(ids)), chosen_count(len(ids)), encoder, rng)
    assert len(output_tokens) == 6000 and (np.delete(changed, output_tokens) == 20).all()
    masked, kept = (np.mean(changed[output_tokens] == token) for token in (WORDS.index("[MASK]"), 20))
    assert (masked, kept) == pytest.approx((0.8, 0.1), abs=0.02)
    assert changed.min() == WORDS.index("[MASK]")  # no other special token is drawn

    pairs = [sentence_pair(ids[:20], np.full(30, 21), encoder, rng) for _ in range(2000)]
    assert np.mean([follows for *_, follows in pairs]) == pytest.approx(0.5, abs=0.04)
    assert all(follows == (second == 20).all() for _, second, follows in pairs)


def test_pretraining_reads_no_text_that_fine_tuning_is_scored_on(train, tmp_path):
    rows = toy_rows(120)
    write_csv(tmp_path / "train.csv", rows)
    for name in ("dev", "test"):
        (tmp_path / f"{name}.csv").write_bytes(b"\x00 not to be read")
    seen = set()
    record = on(
        train_start=lambda trainer, _: seen.update(
            text for split in trainer.datamodule.corpus.splits.values() for (text,) in split.texts()
        )
    )
    files = ["data.validation=null", "data.test=null", "trainer.max_steps=1"]
    first = train("task=pretrain", "data.train=null", f"data.source={tmp_path}", *files, callbacks=[record])
    second = train(f"model.name={first.model}", f"data.train={tmp_path / 'train.csv'}", *files)
    assert len(seen) > 80 and not seen & {record["text"] for record in second.predictions("validation")}


def test_pretraining_can_start_from_a_config(train, model_folder, tmp_path):
    settings = [*write_task("pretrain", tmp_path)[1], "trainer.max_steps=1", "optim.lr=1e-9"]
    name = "bert.encoder.layer.0.output.dense.weight"
    stored = transformers.AutoModel.from_pretrained(model_folder()).state_dict()[name.removeprefix("bert.")]
    starts = [weights_of(train(*settings, f"model.pretrained={value}"))[name] for value in (True, False)]
    assert [torch.allclose(start, stored, atol=1e-6) for start in starts] == [True, False]


def test_an_extra_token_starts_as_the_mean_of_its_pieces_and_is_saved(train, bert_tiny):
    run = train(
        f"model.name={bert_tiny}", "model.extra_tokens=[Pembrolizumab,film]", "optim.lr=1e-9", "trainer.max_steps=1"
    )
    before, after = (transformers.AutoTokenizer.from_pretrained(name) for name in (bert_tiny, run.model))
    assert (len(after) - len(before), len(after.tokenize("on pembrolizumab, a film"))) == (1, 5)
    table = weights_of(run)["bert.embeddings.word_embeddings.weight"]
    torch.testing.assert_close(table[-1], table[before.encode("pembrolizumab")[1:-1]].mean(0))
    assert len(bertune.load(run).embed(["pembrolizumab"], tokens=True)[0]) == 3


def test_an_answer_is_found_in_any_window_of_a_long_context(train, tmp_path):
    run = train(*write_task("qa", tmp_path)[1], "trainer.max_epochs=50", "trainer.check_val_every_n_epoch=50")
    filler = " ".join(FILLER[:4]) + " "
    contexts = [f"{filler * before}Music  great scene {filler * (30 - before)}" for before in (1, 7, 19, 29)]
    for context, found in zip(
        contexts, bertune.load(run).predict([("the plot", one) for one in contexts]), strict=True
    ):
        assert found["prediction"] == context[found["start"] : found["end"]] == "Music  great scene"


@pytest.mark.parametrize(
    ("task", "file", "rows"),
    [
        ("tagging", "wnut17/train.conll", 3394),
        ("qa", "squad/train-part.json", 11877),
        ("qa", "squad/xquad.en.json", 1190),
    ],
)
def test_the_real_files_are_read_whole(cli, real_data, task, file, rows):
    assert json.loads(cli("check", real_data / "files" / file, "--task", task, "--json")[1])["rows"] == rows


def test_the_last_token_does_not_give_a_false_pair_away(bert_tiny):
    encoder = TextEncoder.like(transformers.AutoTokenizer.from_pretrained(bert_tiny), TextSettings(True, 9, "head"))
    texts = [(". ".join(text for text, _ in toy_rows(4, seed)) + ".",) for seed in range(1000)]
    rows, rng = [tokens.ids for (tokens,) in encoder.tokenize(texts)], np.random.default_rng(0)
    pairs = [sentence_pair(ids, other, encoder, rng) for ids, other in itertools.pairwise(rows)]
    stops = [[second[-1] == rows[0][-1] for _, second, follows in pairs if follows == kind] for kind in (True, False)]
    assert np.mean(stops[0]) == pytest.approx(np.mean(stops[1]), abs=0.1)


@pytest.mark.quick
@pytest.mark.parametrize(("header", "cells", "start"), [((), (), 13), (("answer_start",), (24,), 24)])
def test_an_answer_in_a_table_is_found_at_its_offset_or_as_a_whole_word(tmp_path, header, cells, start):
    row = ("How many?", "In 1945, all 4 won, and 4 lost.", "4", *cells)
    file, options = write_csv(tmp_path / "qa.csv", [row], ("question", "context", "answer", *header)), FileOptions()
    task = TASK_TYPES["qa"]()
    assert task.labels_of(task.reader.read(read_table(file, options), options, "required")) == [
        [{"text": "4", "start": start}]
    ]


@pytest.mark.parametrize(
    ("task", "labels"),
    [("tagging", {"PER": 24, "WORK": 8}), ("multilabel", dict.fromkeys(CUES, 12)), ("qa", {}), ("regression", {})],
)
def test_check_counts_the_tasks_own_labels(cli, tmp_path, task, labels):
    assert json.loads(cli("check", write_task(task, tmp_path)[0], "--task", task, "--json")[1])["labels"] == labels


def test_columns_are_not_guessed_by_their_order_or_their_spelling(cli, tmp_path):
    file = write_json_lines(tmp_path / "a.jsonl", [{"text": "a film", "choice2": "b", "choice1": "a", "label": 0}])
    assert json.loads(cli("check", file, "--task", "choice", "--json")[1])["choices"] == ["choice1", "choice2"]
    file = write_csv(
        tmp_path / "b.csv", [("a good film", 1990 + n, f"1,03{n}.50") for n in range(9)], ("text", "year", "price")
    )
    assert "could be 'year' or 'price'" in cli("check", file, "--task", "regression")[2]
    assert cli("check", file, "--task", "regression", "--label", "price")[0] == 0

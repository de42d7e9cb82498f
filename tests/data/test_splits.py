"""Hold-outs and subsets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertune.config.compose import compose
from bertune.data.cleaning import clean
from bertune.data.splits import hold_out, subset
from bertune.tasks.corpus import load_corpus
from toys import toy_rows, write_csv

pytestmark = pytest.mark.quick


def corpus(*overrides, seed=42):
    return load_corpus(compose([*overrides, f"seed={seed}"])[0].config())


def contents(loaded, name):
    split = loaded.splits[name]
    return [(text, label) for (text,), label in zip(split.texts(), split.labels, strict=True)]


@given(st.lists(st.integers(20, 200), min_size=2, max_size=5), st.floats(0.05, 0.5), st.integers(0, 99))
def test_hold_outs_and_subsets_of_label_sorted_rows_are_stratified(counts, share, seed):
    targets = np.repeat(np.arange(len(counts)), counts)
    keys = np.arange(len(targets), dtype=np.uint64)
    size = int(share * len(targets))
    chosen = subset(keys, targets, size, seed)
    assert len(set(chosen)) == size
    for part in (targets[hold_out(keys, targets, share)], targets[chosen]):
        assert np.abs(np.bincount(part, minlength=len(counts)) - share * np.array(counts)).max() < 2


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1, max_size=100))
def test_a_hold_out_never_separates_equal_texts(rows):
    keys, targets = np.array(rows).T
    held = hold_out(keys, targets, 0.3)
    assert not set(keys[held]) & set(keys[~held])


def test_equal_texts_are_equal_but_for_case_and_spacing(tmp_path):
    rows = toy_rows(100)
    file = write_csv(tmp_path / "twice.csv", rows + [(text.upper().replace(" ", "<br />"), y) for text, y in rows])
    loaded = corpus("data=file", f"data.train={file}")
    train, validation = ({clean(text).lower() for text, _ in contents(loaded, name)} for name in loaded.splits)
    assert len(validation) == 10
    assert not train & validation


def test_overlap_between_given_splits_is_shown(tmp_path):
    rows = toy_rows(30)
    train, test = write_csv(tmp_path / "a.csv", rows[:20]), write_csv(tmp_path / "b.csv", rows[17:])
    notes = corpus("data=file", f"data.train={train}", f"data.validation={test}").notes
    assert notes == ["3 of the 13 validation texts also occur in training."]


def test_the_seed_draws_the_training_subset_but_not_the_split():
    first, second = (corpus("data.limit_train=100", "data.limit_eval=50", seed=seed) for seed in (0, 1))
    assert contents(first, "validation") == contents(second, "validation")
    assert contents(first, "train") != contents(second, "train")

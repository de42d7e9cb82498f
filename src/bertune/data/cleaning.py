"""Text cleaning, as a function and as tokenizer normalizers, so that a saved model also cleans outside bertune."""

import re

from tokenizers import Regex, Tokenizer
from tokenizers.normalizers import Normalizer, Replace, Sequence

# Only <br> tags are removed. A pattern for all HTML tags would also match "<3" and "a < b".
_BREAK_TAG = re.compile(r"<br\s*/?>", re.IGNORECASE)

_SPACE, _VISIBLE = r"[\s\x1c-\x1f]", r"[^\s\x1c-\x1f]"  # Python counts four more characters as white space
# These do not change a text that is all white space: added tokens are normalised too, and some are only spaces.
_NORMALIZERS = [
    Replace(Regex(rf"(?i)<br{_SPACE}*/?>"), " "),
    Replace(Regex(rf"\A{_SPACE}++(?={_VISIBLE})|(?<={_VISIBLE}){_SPACE}++\z"), ""),
    Replace(Regex(rf"(?<={_VISIBLE}){_SPACE}++"), " "),
]


def clean(text: str) -> str:
    """Turn HTML line breaks into spaces, and each run of white space into one space."""
    return " ".join(_BREAK_TAG.sub(" ", text).split())


def _normalizers(tokenizer: Tokenizer) -> list[Normalizer]:
    if isinstance(normalizer := tokenizer.normalizer, Sequence):
        return [normalizer[index] for index in range(len(normalizer))]
    return [] if normalizer is None else [normalizer]


def has_cleaning(tokenizer: Tokenizer) -> bool:
    first = _normalizers(tokenizer)[: len(_NORMALIZERS)]
    return [step.__getstate__() for step in first] == [step.__getstate__() for step in _NORMALIZERS]


def add_cleaning(tokenizer: Tokenizer, typed_specials: bool) -> None:
    """Add the cleaning steps to the tokenizer, unless it splits texts at added tokens before normalising.

    Such a tokenizer would trim each part separately, and so give other tokens than `clean` does.
    """
    added = tokenizer.get_added_tokens_decoder().values()
    splits_first = any(not token.normalized and (typed_specials or not token.special) for token in added)
    if not splits_first and not has_cleaning(tokenizer):
        tokenizer.normalizer = Sequence([*_NORMALIZERS, *_normalizers(tokenizer)])


def remove_cleaning(tokenizer: Tokenizer) -> None:
    if has_cleaning(tokenizer):
        tokenizer.normalizer = Sequence(_normalizers(tokenizer)[len(_NORMALIZERS) :])

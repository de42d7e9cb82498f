"""The cleaning that every text gets, in training and in prediction alike."""

import re

# Only break tags go. Anything broader would eat "<3" and "a < b".
_BREAK_TAG = re.compile(r"<br\s*/?>", re.IGNORECASE)


def clean(text: str) -> str:
    """Turn HTML line breaks into spaces, and each run of white space into one space."""
    return " ".join(_BREAK_TAG.sub(" ", text).split())

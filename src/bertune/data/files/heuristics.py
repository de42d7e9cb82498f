"""What a column's name and cells say about its role."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from math import sumprod

from bertune.data.numbers import readings

# Each role's usual names, in tiers from the most to the least reliable.
TEXT_NAMES = (
    {"text"},
    {"sentence", "review", "comment", "tweet", "message", "content", "body", "document", "utterance"}
    | {"phrase", "post", "sms", "texte", "texto"},
)
LABEL_NAMES = (
    {"label"},
    {"class", "category", "sentiment", "target", "intent", "polarity", "emotion", "topic", "tag", "y"}
    | {"classes", "categories"},
    {"rating", "score", "star", "feedback"},
)
ID_NAMES = {"id", "idx", "index", "uid", "uuid", "guid", "key", "row", "unnamed"}
OTHER_NAMES = {"title", "description", "summary", "headline", "question", "query", "premise", "input", "date"}
_ALL_NAMES = OTHER_NAMES.union(ID_NAMES, *TEXT_NAMES, *LABEL_NAMES)

_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[a-z]{3})\1\d{2,4}([ t]\d.*)?", re.IGNORECASE)
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Lao, Japanese, Chinese


def fold(cell: str) -> str:
    return cell.strip().casefold()


def name_words(name: str) -> list[str]:
    """`verified_reviews` and `VerifiedReview2` both give ["verified", "review"]."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return [word[:-1] if word.endswith("s") and word[:-1] in _ALL_NAMES else word for word in words]


def name_rank(name: str, tiers: Sequence[set[str]]) -> int:
    """Higher for a more reliable name, and 0 for an unknown one. `label` beats `gold_label`, which beats `class`."""
    words = name_words(name)
    for position, tier in enumerate(tiers):
        if words and words[-1] in tier:
            return 2 * (len(tiers) - position) - (len(words) > 1)
    return 0


def is_id_name(name: str) -> bool:
    words = name_words(name)
    return bool(words) and words[-1] in ID_NAMES and not set().union(*LABEL_NAMES[:2]).intersection(words)


def is_unnamed(name: str) -> bool:
    """Whether a column's heading was blank: its name is then its position, or what pandas makes of that."""
    return name.removeprefix("Unnamed: ").isdecimal()


def is_usual_name(cell: str) -> bool:
    """Whether the cell is a well-known heading. `review_text` is, and the text "Nice review" is not."""
    if not re.fullmatch(r"\w{1,40}", cell.strip()):
        return False
    return any(word in _ALL_NAMES for word in name_words(cell)[-1:])


def is_number(cell: str) -> bool:
    return bool(readings(cell))


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell.strip()) is not None


def count_words(cell: str) -> int:
    """A rough count over the first 200 characters, which is enough to tell a sentence from a name."""
    return len(cell[:200].split()) + len(_UNSPACED.findall(cell[:200])) // 2


def is_sentence(cell: str) -> bool:
    return count_words(cell) > 3 or cell.rstrip().endswith(("!", "?"))


class Profile:
    """Statistics on a sample of a column's cells. Blank cells are ignored."""

    def __init__(self, cells: Iterable[str]) -> None:
        self.counts = Counter(value for cell in cells if (value := fold(cell[:200])))
        self.filled = self.counts.total()

    def _mean(self, measures: Iterable[float]) -> float:
        """The mean over all cells, given one measure for each distinct value."""
        return sumprod(measures, self.counts.values()) / max(self.filled, 1)

    @property
    def numeric(self) -> bool:
        return self._mean(map(is_number, self.counts)) >= 0.9

    @property
    def dates(self) -> bool:
        return self._mean(map(is_date, self.counts)) >= 0.9

    @property
    def words(self) -> float:
        return self._mean(map(count_words, self.counts))

    @property
    def unique_share(self) -> float:
        """The share of cells that occur once, which is also the chance that one more cell would be new."""
        return self._mean(count == 1 for count in self.counts.values())

    @property
    def categorical(self) -> bool:
        return self.filled > 0 and self.unique_share <= 0.5 and self.words <= 5

"""Finding footer rows such as "Total, 600", which summarise a table and are not data."""

import re
from collections.abc import Sequence
from statistics import fmean

import pyarrow as pa

from bertune.data.labels import label_key
from bertune.data.numbers import readings

MAX_FOOTER_ROWS = 10  # a footer may give the sum, the mean, the count and so on
_CAPTION = re.compile(
    r"(grand |sub-?|overall |column )?"
    r"(totals?|sum|average|avg|mean|median|count|min|max|minimum|maximum|std|stdev|overall"
    r"|summe|gesamt(summe|ergebnis)?|insgesamt|ergebnis|mittelwert|durchschnitt|anzahl"
    r"|somme|moyenne|total g[eé]n[eé]ral|total geral|suma|soma|promedio|m[eé]dia|totale|totaal|gemiddelde"
    r"|summa|totalt|i alt|yhteensä|razem|celkem|összesen|toplam|итого|всего|среднее|合計|合计|总计|總計|平均|합계)"
    r"( (rows|score|rating|value|price|amount)s?)?( \(.*\))?[\W\d]*"
)


def find_totals(texts: pa.ChunkedArray, labels: Sequence[object]) -> list[int]:
    """The positions of the last rows, if their texts are captions such as "Total" and their labels sum up the others.

    "Average" could be a review too, and "total" a word in a lexicon. So a footer must hold a number that no other
    row has, and that is either outside the other labels' range or equal to their mean or sum.
    """
    start = max(len(labels) - MAX_FOOTER_ROWS, 1)
    footer: dict[int, float] = {}
    for position, text in reversed(list(enumerate(texts.slice(start).to_pylist(), start))):
        if _CAPTION.fullmatch(label_key(text)):
            if (number := _number(labels[position])) is not None:
                footer[position] = number
        elif label_key(text) and label_key(labels[position]):  # the last row of data
            break
    if not footer:
        return []
    above = [number for number in map(_number, labels[: min(footer)]) if number is not None]
    new = [position for position, number in footer.items() if number not in above]
    if not any(_sums_up(footer[position], above) for position in new):
        return []
    return sorted(position for position in footer if position >= min(new))


def _number(label: object) -> float | None:
    return next(iter(readings(label_key(label)).values()), None)


def _sums_up(value: float, above: Sequence[float]) -> bool:
    if not above or not min(above) <= value <= max(above):
        return True
    decimals = len(repr(value).partition(".")[2].rstrip("0"))
    return any(abs(total - value) <= 0.5 * 10**-decimals for total in (fmean(above), sum(above)))

"""Rows at the foot of a table that sum it up, and are not data."""

import re
from collections.abc import Sequence

import pyarrow as pa

from bertune.data.labels import label_key
from bertune.data.numbers import readings

MOST_ROWS = 10  # a footer may give the sum, the mean, the count and so on
_CAPTION = re.compile(
    r"(grand |sub-?|overall |column )?"
    r"(totals?|sum|average|avg|mean|median|count|min|max|minimum|maximum|std|stdev|overall"
    r"|summe|gesamt(summe|ergebnis)?|insgesamt|ergebnis|mittelwert|durchschnitt|anzahl"
    r"|somme|moyenne|total g[eé]n[eé]ral|total geral|suma|soma|promedio|m[eé]dia|totale|totaal|gemiddelde"
    r"|summa|totalt|i alt|yhteensä|razem|celkem|összesen|toplam|итого|всего|среднее|合計|合计|总计|總計|平均|합계)"
    r"( (rows|score|rating|value|price|amount)s?)?( \(.*\))?[\W\d]*"
)


def find_totals(texts: pa.ChunkedArray, labels: Sequence[object]) -> list[int]:
    """The places of the last rows whose text is a caption such as "Total", and whose label a number of their own.

    "Average" could be a review too. Then its rating is one that other rows have, and it is kept.
    """
    start = max(len(labels) - MOST_ROWS, 1)
    footer = []
    for place, text in reversed(list(enumerate(texts.slice(start).to_pylist(), start))):
        if _CAPTION.fullmatch(label_key(text)):
            footer.append(place)
        elif label_key(text) and label_key(labels[place]):  # the last row of data
            break
    if not (numeric := [place for place in footer if readings(label_key(labels[place]))]):
        return []
    above = set(map(label_key, set(map(str, labels[: footer[-1]]))))
    return sorted(place for place in numeric if label_key(labels[place]) not in above)

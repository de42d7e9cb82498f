"""The type of a prediction."""

from typing import Any

# JSON-like data. A prediction has the key `prediction`; a scored one also has the row's texts and its `label`.
type Record = dict[str, Any]

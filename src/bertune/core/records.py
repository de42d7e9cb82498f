"""The type of a prediction, or of any other JSON-like row. For the content of `result.json`, see `runs.records`."""

from typing import Any

# A task's answer for a row has the key `prediction`. A scored record also has the row's `label`.
type Record = dict[str, Any]

"""SQuAD's nested JSON, as one row per question."""

from collections.abc import Iterator

from bertune.core.records import Record
from bertune.errors import UserError


def is_squad(record: Record) -> bool:
    articles = record.get("data")
    return isinstance(articles, list) and any(isinstance(item, dict) and "paragraphs" in item for item in articles[:1])


def questions(origin: str, record: Record) -> Iterator[Record]:
    """One row per question, with the columns that SQuAD has on the Hub."""
    number = 0
    try:
        for article in record["data"]:
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    row = {"id": entry.get("id"), "question": entry["question"], "context": paragraph["context"]}
                    if "answers" in entry:
                        keys = ("text", "answer_start")
                        row["answers"] = {key: [answer[key] for answer in entry["answers"]] for key in keys}
                    number += 1
                    yield row
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{origin}, question {number + 1} is not in SQuAD's layout: {problem}.") from error

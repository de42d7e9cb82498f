"""For each task: a few rows that a toy model can learn, and what the stock model makes of such a row."""

import json
import random

import torch
import transformers

from toys import CUES, FILLER, toy_rows, write_csv, write_json_lines

PLAIN = [word for word in FILLER if word not in ("actor", "music", "scene")]
ROWS = 24


def _around(rng, words, most=4):
    return [*rng.choices(PLAIN, k=rng.randint(1, most)), *words, *rng.choices(PLAIN, k=rng.randint(1, most))]


def _pairs(folder, rng):
    rows = [(" ".join(_around(rng, [])), text, label) for text, label in toy_rows(ROWS)]
    return write_csv(folder / "rows.csv", rows, ("first", "second", "label")), [
        "data.text=first",
        "data.text_pair=second",
    ]


def _regression(folder, rng):
    rows = [(" ".join(_around(rng, [cue] * 2)), 1000 + 50 * n) for n, cue in enumerate(["bad", "okay", "good"])]
    rows += [(" ".join(_around(rng, text.split(), 2)), number + rng.random()) for text, number in rows * 7]
    return write_csv(folder / "rows.csv", rows, ("text", "price")), []


def _multilabel(folder, rng):
    sets = [[name for bit, name in enumerate(CUES) if number >> bit & 1] for number in range(ROWS)]
    rows = [(" ".join(_around(rng, [CUES[name][0] for name in names])), "|".join(names)) for names in sets]
    return write_csv(folder / "rows.csv", rows, ("text", "labels")), []


def _tagging(folder, rng):
    tags = {"actor": "B-PER", "music": "B-WORK", "scene": "I-WORK"}
    kinds = (["actor", "actor"], ["music", "scene"], ["actor"])
    sentences = [_around(rng, kinds[number % 3], 25 if number > 20 else 4) for number in range(ROWS)]
    blocks = ["".join(f"{word} {tags.get(word, 'O')}\n" for word in words) for words in sentences]
    (file := folder / "rows.conll").write_text("\n".join(["-DOCSTART- O\n", *blocks]))
    return file, []


def _qa(folder, rng):
    paragraphs = []
    for number in range(ROWS):  # the last few need several windows
        context = " ".join(_around(rng, ["music", "great", "scene"], 40 if number > 19 else 6))
        answers = [{"text": "music great scene", "answer_start": context.index("music")}]
        paragraphs.append({"context": context, "qas": [{"id": number, "question": "the plot", "answers": answers}]})
    (file := folder / "rows.json").write_text(json.dumps({"data": [{"title": "toy", "paragraphs": paragraphs}]}))
    return file, []


def _choice(folder, rng):
    rows = [
        {"text": " ".join(_around(rng, [])), "label": number % 3}
        | {f"choice{k}": " ".join(_around(rng, ["good" if k == number % 3 else "bad"], 2)) for k in range(3)}
        for number in range(ROWS)
    ]
    return write_json_lines(folder / "rows.jsonl", rows), []


def _pretrain(folder, rng):
    (file := folder / "rows.txt").write_text("".join(" ".join(FILLER[: 6 + n % 4]) + "\n" for n in range(ROWS)))
    return file, ["monitor=loss"]


WRITERS = {
    "classification": _pairs,
    "regression": _regression,
    "multilabel": _multilabel,
    "tagging": _tagging,
    "qa": _qa,
    "choice": _choice,
    "pretrain": _pretrain,
}


def write_task(task, folder):
    """The file, and the overrides that train and validate on it."""
    file, more = WRITERS[task](folder, random.Random(0))
    return file, [
        f"task={task}",
        f"data.train={file}",
        f"data.validation={file}",
        "data.test=null",
        "monitor=null",
        *more,
    ]


@torch.no_grad()
def stock_answer(task, folder, text):
    """What transformers alone says of a short row, as a part of the record that bertune should give."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def outputs(kind, *texts):
        model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder)
        inputs = tokenizer(*texts, return_tensors="pt", padding=True, return_token_type_ids=True)
        return model.config, inputs, model(**{k: x[None] if kind == "MultipleChoice" else x for k, x in inputs.items()})

    if task == "choice":
        logits = outputs("MultipleChoice", [text[0]] * 3, list(text[1:]))[2].logits[0]
        return {"probabilities": dict(zip("012", logits.softmax(0).tolist(), strict=True))}
    if task == "qa":
        _, inputs, out = outputs("QuestionAnswering", *text)
        context = [place for place, owner in enumerate(inputs.sequence_ids()) if owner == 1]
        starts, ends = (logits[0, [0, *context]].softmax(0)[1:] for logits in (out.start_logits, out.end_logits))
        products = (starts[:, None] * ends).triu()
        first, last = (inputs.token_to_chars(context[place]) for place in divmod(int(products.argmax()), len(ends)))
        return {"prediction": text[1][first.start : last.end], "score": products.max().item()}
    if task == "tagging":
        found = transformers.pipeline("ner", str(folder), aggregation_strategy="first", device="cpu")(text[0])
        spans = [{"label": one["entity_group"], "text": one["word"], "score": float(one["score"])} for one in found]
        return {"prediction": [a | {"start": b["start"], "end": b["end"]} for a, b in zip(spans, found, strict=True)]}
    if task == "pretrain":
        found = transformers.pipeline("fill-mask", str(folder), device="cpu")(text[0])
        return {"masks": [[{"token": one["token_str"], "probability": one["score"]} for one in found]]}
    pipeline = transformers.pipeline("text-classification", str(folder), top_k=None, device="cpu")
    scores = {one["label"]: one["score"] for one in pipeline([dict(zip(("text", "text_pair"), text, strict=False))])[0]}
    return {"prediction": scores["price"]} if task == "regression" else {"probabilities": scores}

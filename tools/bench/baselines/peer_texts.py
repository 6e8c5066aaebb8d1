"""Writes a row's texts twice: as lines for wherefore, and as token ids for its peers."""

import json
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from bench import Result
from bench.baselines.server import Channel
from bench.inputs import Line, read_lines
from predict import MARKERS, marked_ids, read_span

MOST_TOKENS = 512
# [CLS], [SEP] and the spans' markers.
SPECIAL_TOKENS = 2 + len(MARKERS)


def real_relations(tokenizer: Any, rows: list[Line], count: int) -> list[Line]:
    """From all over the file. Those that `marked_ids` refuses, or that need a window, are passed over."""

    def is_simple(row: Line) -> bool:
        try:
            return len(marked_ids(tokenizer, row)) <= MOST_TOKENS
        except ValueError:
            return False

    simple = list(filter(is_simple, rows))
    return [simple[number * len(simple) // count] for number in range(count)]


def made_relations(tokenizer: Any, rows: list[Line], lengths: list[int]) -> Iterator[Line]:
    """Different stretches of the corpus's words, keeping only words of one token so that lengths are exact."""
    words = [word for context in dict.fromkeys(row["context"] for row in rows) for word in context.split()]
    single = {word for word in set(words) if word.isalpha() and len(tokenizer.tokenize(word)) == 1}
    words = [word for word in words if word in single]
    generator, seen = random.Random(0), set()
    for start in generator.sample(range(len(words) - MOST_TOKENS), len(words) - MOST_TOKENS):
        chosen = words[start : start + generator.randint(*lengths) - SPECIAL_TOKENS]
        if (context := " ".join(chosen)) not in seen:
            seen.add(context)
            idx = f"span1 0:{len(chosen[0])}\nspan2 {len(context) - len(chosen[-1])}:{len(context)}\nsignal"
            yield {"span1": chosen[:1], "span2": chosen[-1:], "signal": [], "context": context, "idx": idx}


def raw_texts(tokenizer: Any, rows: list[Line], lengths: list[int], task: str) -> Iterator[tuple[Line, Line]]:
    """Different stretches of the corpus's words, with their tokens and units. Each is one sentence and one window."""
    words = [word for context in dict.fromkeys(row["context"] for row in rows) for word in context.split()]
    generator, remaining = random.Random(0), (word for word in words if word.isascii() and word.isalpha())
    while True:
        ids, units, texts = [tokenizer.cls_token_id], [[0, 1]], list[str]()
        length = generator.randint(*lengths)
        while len(ids) < length - 1:
            texts.append(" ".join(islice(remaining, 1 if task == "spans" else generator.randint(4, 12))))
            own = tokenizer(texts[-1], add_special_tokens=False)["input_ids"]
            own += [tokenizer.sep_token_id] * (task == "pairs")
            units.append([len(ids), len(own)])
            ids += own
        line = {"text": (" " if task == "spans" else ", ").join(texts)}
        yield line, {"ids": ids + [tokenizer.sep_token_id] * (task == "spans"), "units": units}


def marked(tokenizer: Any, row: Line) -> tuple[Line, Line]:
    """`class` is the one whose probability wherefore gives."""
    is_forward = read_span(row["idx"], "span1") < read_span(row["idx"], "span2")
    return row, {"ids": marked_ids(tokenizer, row), "class": int(is_forward)}


def write(_: Channel, model: str, out: str, relations: str, count: int, lengths: list[int] | None, task: str) -> Result:
    tokenizer, rows = AutoTokenizer.from_pretrained(model), list(read_lines(Path(relations)))
    if lengths and task != "direction":
        made = raw_texts(tokenizer, rows, lengths, task)
    else:
        chosen = made_relations(tokenizer, rows, lengths) if lengths else real_relations(tokenizer, rows, count)
        made = (marked(tokenizer, row) for row in chosen)
    lines, tokens = zip(*islice(made, count), strict=True)
    Path(out).mkdir()
    (Path(out) / "texts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (Path(out) / "tokens.json").write_text(json.dumps(tokens))
    return {"status": "passed"}

"""Finds a peer's best batch size and number of streams for a row, and then times it turn by turn."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from bench import Result
from bench.baselines.peer_answers import open_answers
from bench.baselines.peer_runtimes import OPENERS, Batch, Logits
from bench.baselines.server import Channel

# Padding included. A batch has at least one text.
BATCH_TOKENS = (1, 256, 512, 1024, 2048, 4096)
TRIAL_SECONDS = 0.1
# For each stream. The quickest of many shorter trials would flatter small batches.
TRIAL_TOKENS = 256
# From this size on, the sweep ends at one that is slower than the best, since larger ones only pad more.
ALWAYS_TRIED = 1024


def batched(texts: Batch, most_tokens: int) -> list[Batch]:
    batches: list[Batch] = [[]]
    for text in texts:
        if batches[-1] and (len(batches[-1]) + 1) * len(text) > most_tokens:
            batches.append([])
        batches[-1].append(text)
    return batches


@dataclass
class Opened:
    logits: Logits
    streams: int
    pads: bool

    def __post_init__(self) -> None:
        self.pool = ThreadPoolExecutor(self.streams)

    def run(self, batches: list[Batch]) -> tuple[float, list[Any]]:
        """The longest texts go first, so that the streams end together."""
        began = time.perf_counter()
        each = map if self.streams == 1 else self.pool.map
        logits = list(each(self.logits, reversed(batches)))
        return (time.perf_counter() - began) * 1000, logits[::-1]

    def tokens(self, batches: list[Batch]) -> int:
        return sum(len(batch) * len(batch[-1]) if self.pads else sum(map(len, batch)) for batch in batches)

    def estimate(self, batches: list[Batch]) -> float:
        """The milliseconds for all of them, from the quickest run of copies of a middle one."""
        middle, streams = batches[(len(batches) - 1) // 2], min(self.streams, len(batches))
        copies = math.ceil(TRIAL_TOKENS / self.tokens([middle]))
        trial = [middle] * streams * copies
        self.run(trial[:streams])
        times = [self.run(trial)[0]]
        while sum(times) < TRIAL_SECONDS * 1000:
            times.append(self.run(trial)[0])
        loads = [0] * self.streams
        for batch in reversed(batches):
            loads[loads.index(min(loads))] += self.tokens([batch])
        return min(times) * max(loads) / self.tokens(trial[:copies])

    def sweep(self, texts: Batch, sizes: tuple[int, ...]) -> tuple[float, int]:
        """The least estimate, and its size."""
        best, previous = (math.inf, 0), None
        for size in sizes:
            if (batches := batched(texts, size)) != previous:
                estimate, previous = self.estimate(batches), batches
                if size >= ALWAYS_TRIED and estimate > best[0]:
                    break
                best = min(best, (estimate, size))
        return best


def predict(channel: Channel, peer: str, model: str, run: str, texts: str, threads: int, one_at_a_time: bool) -> Result:
    runtime, _, precision = peer.partition("-")
    tokens = json.loads((Path(texts) / "tokens.json").read_text())
    order = sorted(range(len(tokens)), key=lambda number: len(tokens[number]["ids"]))
    ids = [tokens[number]["ids"] for number in order]

    def tried(streams: int) -> tuple[float, int, Opened]:
        opened = Opened(OPENERS[runtime](Path(model), precision, threads, streams), streams, runtime != "pytorch")
        return *opened.sweep(ids, BATCH_TOKENS[: 1 if one_at_a_time else None]), opened

    choices = {1} if one_at_a_time else {1, threads}
    estimate, size, opened = min(map(tried, choices), key=lambda trial: trial[0])
    settings = {"batch_tokens": size, "streams": opened.streams, "estimate_ms": estimate}
    channel.send({"status": "passed", "version": version("torch" if runtime == "pytorch" else runtime)} | settings)
    batches, answer = batched(ids, size), open_answers(Path(run))
    while channel.receive():
        milliseconds, logits = opened.run(batches)
        outputs = dict(zip(order, chain.from_iterable(logits), strict=True))
        channel.send([milliseconds, [answer(text, outputs[number]) for number, text in enumerate(tokens)]])
    return {"status": "passed"}

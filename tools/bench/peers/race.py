"""Times one row: wherefore at each precision and every peer, all open at once and taking turns."""

import json
import math
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench import Result
from bench.contestants import Server, Worker
from bench.inputs import Inputs
from bench.peers import scores
from bench.peers.ours import Predicting
from bench.peers.rows import ENCODERS, PEER_ROWS, PRECISIONS, PeerRow, precision_of
from bench.process import Command, UnfinishedError, run
from bench.provision import digest, kept
from bench.ratios import spread
from bench.results import has_bf16

# Enough to move the probabilities away from a half, where every error would look small.
TRAINING = "--max-steps 20 --batch-size 8 --learning-rate 0.00005 --max-length 512 --no-test --precision f32"
# The encoder stays as it was published, so that both tasks of raw text share each peer's conversion of it.
HEAD_TRAINING = "--data demo --freeze 12 --max-steps 20 --learning-rate 0.001 --no-test --precision f32"
TRAINING_RELATIONS = 160
# A peer's idle threads spin for longer than PyTorch's.
SETTLING_SECONDS = 0.05


@dataclass
class Contestant:
    result: Result = field(default_factory=lambda: {"status": "passed"})
    run: Callable[[], tuple[float, list[float]]] | None = None
    """Gives milliseconds and probabilities. It is None for one that has left the race."""
    times: list[float] = field(default_factory=list)
    probabilities: list[float] = field(default_factory=list)

    def take_turn(self) -> None:
        if not self.run:
            return
        time.sleep(SETTLING_SECONDS)
        try:
            milliseconds, self.probabilities = self.run()
            self.times.append(milliseconds)
        except UnfinishedError as error:
            self.result, self.run = error.result, None

    def judge(self, precision: str, reference: list[float]) -> None:
        if not self.run:
            return
        self.result["error"] = error = scores.errors(self.probabilities, reference)
        if not math.isfinite(error["mean"]) or (precision == "f32" and error["max"] > scores.F32_TOLERANCE):
            summary = f"its probabilities differ from ours in f32 by {error['mean']:.2g} on average"
            self.result, self.run = {"status": "failed", "summary": summary}, None

    def outcome(self) -> Result:
        passed = self.result["status"] == "passed"
        return self.result | ({"ms": spread(self.times), "runs": len(self.times)} if passed else {})


def bf16_peak(threads: int) -> float:
    """In GFLOPS, on so many threads together."""
    source = Path(__file__).with_name("peak.c")
    compile_to = [os.environ.get("CC", "cc"), "-O2", "-fopenmp", str(source), "-o"]
    program = kept(f"peers/peak-{digest(source.read_text())}", lambda path: run([*compile_to, path]).output())
    return float(run([program], environment={"OMP_NUM_THREADS": str(threads), "OMP_PROC_BIND": "true"}).output())


class Race:
    def __init__(self, row: PeerRow, inputs: Inputs, server: Server, deadline: float, stack: ExitStack) -> None:
        self.row, self.inputs, self.server, self.deadline, self.stack = row, inputs, server, deadline, stack
        self.threads = 1 if row.one_thread else inputs.threads
        inputs.require_relations()
        relations = str(inputs.relations)
        if row.task == "direction":
            self.store = f"peers/{row.encoder}-{digest(TRAINING, Path(relations).read_bytes())}"
            self.model = self.convertible = kept(f"{self.store}/model", self.train)
        else:
            self.store = f"peers/{row.encoder}-{digest(HEAD_TRAINING, Path(relations).read_bytes())}"
            self.model = kept(f"{self.store}/{row.task}", self.train_head)
            export: Command = [inputs.binary, "export", self.model, "--out"]
            self.convertible = kept(f"{self.store}/encoder", lambda out: run([*export, out]).output())
        sizes = {"count": row.texts, "lengths": row.lengths, "task": row.task}
        write = partial(self.make, "peer_texts.write", relations=relations, **sizes)
        self.texts = kept(f"{self.store}/texts-{digest(sizes)}", write)
        self.lines = (self.texts / "texts.jsonl").read_bytes().splitlines(keepends=True)
        self.processes: dict[str, Predicting] = {}

    def train(self, out: Path) -> None:
        data = self.inputs.spread_relations("training-relations", TRAINING_RELATIONS)
        command = self.inputs.command(f"train direction --encoder {ENCODERS[self.row.encoder]} {TRAINING}")
        run([*command, "--data", data, "--out", out], self.deadline).output()

    def train_head(self, out: Path) -> None:
        command = self.inputs.command(f"train {self.row.task} --encoder {ENCODERS[self.row.encoder]} {HEAD_TRAINING}")
        run([*command, "--out", out], self.deadline).output()
        # So that every text has a pair whose probability can be compared.
        config = json.loads((out / "config.json").read_text())
        config["thresholds"] |= {"emotion": 0} if self.row.task == "pairs" else {}
        (out / "config.json").write_text(json.dumps(config))

    def make(self, function: str, out: Path, /, **arguments: object) -> None:
        arguments |= {"model": str(self.convertible), "out": str(out)}
        with closing(Worker(self.server, function, arguments, self.deadline)) as worker:
            worker.answer(self.deadline)

    def open_ours(self, precision: str) -> Contestant:
        options = f"- --device cpu --precision {precision} --threads {self.threads}".split()
        process = Predicting([self.inputs.binary, "predict", self.model, *options], self.deadline, self.stack)
        self.processes[precision] = process
        process.run(self.lines[:1], one_at_a_time=True)
        return Contestant(run=partial(process.run, self.lines, self.row.one_at_a_time))

    def converted(self, peer: str) -> Path:
        runtime, _, precision = peer.partition("-")
        if runtime == "pytorch":
            return self.model
        wide = kept(f"{self.store}/{runtime}", partial(self.make, f"peer_conversions.to_{runtime}"))
        # CTranslate2 quantizes as it loads.
        if precision != "int8" or runtime == "ctranslate2":
            return wide
        function, relations = f"peer_conversions.quantize_{runtime}", str(self.inputs.relations)
        return kept(f"{self.store}/{peer}", partial(self.make, function, source=str(wide), relations=relations))

    def open_peer(self, peer: str) -> Contestant:
        arguments = {"peer": peer, "model": str(self.converted(peer)), "run": str(self.model)}
        settings = {"texts": str(self.texts), "threads": self.threads, "one_at_a_time": self.row.one_at_a_time}
        worker = Worker(self.server, "peer_timing.predict", arguments | settings, self.deadline)
        self.stack.callback(worker.close)

        def take_turn() -> tuple[float, list[float]]:
            worker.send(True)
            milliseconds, probabilities = worker.answer(self.deadline)
            return milliseconds, probabilities

        return Contestant(worker.answer(self.deadline), take_turn)

    def run(self) -> Result:
        def opened(how: Callable[[str], Contestant], name: str, precision: str) -> Contestant:
            if precision == "bf16" and not has_bf16():
                return Contestant({"status": "skipped", "summary": "this CPU has no AVX-512 BF16"})
            try:
                return how(name)
            except UnfinishedError as error:
                return Contestant(error.result)

        ours = {precision: opened(self.open_ours, precision, precision) for precision in PRECISIONS}
        peers = {peer: opened(self.open_peer, peer, precision_of(peer)) for peer in self.row.peers}
        named = {f"wherefore-{precision}": each for precision, each in ours.items()} | peers
        order = sorted(named, key=lambda name: PRECISIONS.index(precision_of(name)))
        peaks = []
        for number in range(self.row.runs):
            for name in order:
                named[name].take_turn()
            if not ours["f32"].run:
                return ours["f32"].result
            if ours["bf16"].run:
                peaks.append(bf16_peak(self.threads))
            for name in order:
                named[name].judge(precision_of(name), ours["f32"].probabilities)
            if number == 0:
                running = {name: each for name, each in peers.items() if each.run}
                first = {name: each.times[0] for name, each in running.items()}
                for name in scores.hopeless(first, {name: running[name].result["estimate_ms"] for name in first}):
                    peers[name].run = None
        return self.result(ours, peers) | ({"peak_bf16_gflops": max(peaks)} if peaks else {})

    def result(self, ours: dict[str, Contestant], peers: dict[str, Contestant]) -> Result:
        for precision in (precision for precision, each in ours.items() if each.run):
            ours[precision].result["host_bytes"] = self.processes[precision].peak_bytes()
        own, theirs = ({name: each.outcome() for name, each in side.items()} for side in (ours, peers))
        lengths = [len(text["ids"]) for text in json.loads((self.texts / "tokens.json").read_text())]
        config = json.loads((self.convertible / "config.json").read_text())
        return {
            "status": "passed",
            "threads": self.threads,
            "texts": len(lengths),
            "lengths": [min(lengths), max(lengths)],
            "tokens": sum(lengths),
            "flops": scores.matrix_flops(config, lengths, every_token=self.row.task != "direction"),
            "probability_deviation": statistics.pstdev(ours["f32"].probabilities),
            "ours": own,
            "peers": theirs,
            "against": scores.comparison(own, theirs),
        }


def race(name: str, inputs: Inputs, server: Server, deadline: float) -> Result:
    with ExitStack() as stack:
        return Race(PEER_ROWS[name], inputs, server, deadline, stack).run()

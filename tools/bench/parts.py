"""Runs the chosen parts: first all that can run side by side, and then what is timed, on an otherwise idle device."""

import json
import math
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

from bench import Result, correctness, sanitizer, schedule, studies
from bench.build import Programs
from bench.call import Call
from bench.contest import Contest
from bench.contestants import Server
from bench.correctness import Check
from bench.epoch import epoch
from bench.inputs import Inputs
from bench.interfaces import INTERFACES
from bench.operations import operations
from bench.peers.race import race
from bench.peers.rows import PEER_ROWS
from bench.process import UnfinishedError, run
from bench.provision import peer_packages
from bench.schedule import CONTEXT_GIGABYTES, Job, Room, Stage
from bench.waits import CPU_WAITS, WAITS
from bench.workloads import COMPARED, HEADLINE, HEADLINE_BF16, TRAINING, UNTUNED, UNTUNED_BF16, W1, W3, W4, W5, headline

CHECKS: dict[str, Callable[[Programs, Inputs], Check]] = {
    "kernels": correctness.kernels,
    "sanitizer": sanitizer.sanitizer,
    "train": correctness.train,
    "joint": studies.joint,
    "gradcheck": correctness.gradcheck,
    "probes": correctness.probes,
}
OPERATIONS = {f"operations-{row}": row for row in reversed(TRAINING)}
# The parts that are timed alone, with about the seconds that each takes on a GPU.
ALONE = {**dict.fromkeys(OPERATIONS, 15), "table4": 90, "epoch": 20, **dict.fromkeys(WAITS, 15)}
ALONE |= dict.fromkeys(PEER_ROWS, 60) | dict.fromkeys(INTERFACES, 30)
PARTS = [*CHECKS, "tune", *COMPARED, *ALONE]
ONLY_ON_THE_CPU = [*HEADLINE_BF16, *UNTUNED_BF16, *PEER_ROWS, *CPU_WAITS, *INTERFACES]
GROUPS = {
    "w1": headline(W1),
    "w4": headline(W4),
    "headline": list(HEADLINE),
    "bf16": list(HEADLINE_BF16),
    "untuned": list(UNTUNED),
    "untuned-bf16": list(UNTUNED_BF16),
    "operations": list(OPERATIONS),
    "waits": list(WAITS),
    "peers": list(PEER_ROWS),
    "interfaces": list(INTERFACES),
}
TUNE_SECONDS = 20
# Beyond its limit, for opening the model and for the candidate that is under way.
TUNE_GRACE_SECONDS = 40


def attempt(work: Callable[[], Result]) -> Result:
    """One broken part must not cost the others their turn."""
    try:
        return work()
    except UnfinishedError as error:
        return error.result
    except Exception as error:
        return {"status": "failed", "summary": f"{type(error).__name__}: {error}", "log": traceback.format_exc()}


@dataclass
class Runner:
    programs: Programs
    inputs: Inputs
    call: Call
    python: str
    room: Room
    tune_first: bool
    compile_too: bool
    changes: str
    """Further options for the rows that are compared."""
    tunings: dict[str, Result] = field(default_factory=dict)
    servers: dict[bool, Server] = field(default_factory=dict)
    stack: ExitStack = field(default_factory=ExitStack)

    def server(self, pinned: bool = False) -> Server:
        if pinned not in self.servers:
            server = Server(self.python, self.inputs.pytorch_device, pinned)
            self.servers[pinned] = self.stack.enter_context(closing(server))
        return self.servers[pinned]

    def record(self, name: str, result: Result, shown: bool = True) -> None:
        row = COMPARED.get(OPERATIONS.get(name, name))
        stand_ins = dict(self.inputs.sources.stand_ins)
        if row:
            stand_ins.pop("corpus" if row.workload in (W3, W5) else "relations", None)
            if row.is_bilstm:
                stand_ins.pop("encoders", None)
        if name in COMPARED and self.changes:
            stand_ins["row's own options"] = self.changes
        notes = {"stand_ins": stand_ins if name not in CHECKS or name in ("train", "joint") else None}
        if name in COMPARED:
            notes["tuning"] = self.tunings.get(name, {}).get("report")
        self.call.record(name, result | {key: value for key, value in notes.items() if value}, shown)

    def seconds_to_tune(self, name: str) -> float:
        return TUNE_SECONDS * (self.tune_first and name in TRAINING and name not in self.tunings)

    def tune(self, name: str, deadline: float) -> None:
        """Once for each training workload. If it fails, the engine is timed with the choices that it has."""
        if not self.seconds_to_tune(name):
            return
        row, now = HEADLINE[name], time.monotonic()
        seconds = max(int(min(TUNE_SECONDS, (deadline - now) / 2)), 1)

        def tuned() -> Result:
            tiny = f" {row.workload.tiny}" * self.inputs.rehearse
            command = self.inputs.command(f"tune {row.options}{tiny} --json --seconds {seconds}")
            limit = deadline if self.inputs.rehearse else min(deadline, now + seconds + TUNE_GRACE_SECONDS)
            report = json.loads(run(command, limit).output())
            summary = "{default_step_ms:.3f} ms to {tuned_step_ms:.3f} ms, in {seconds:.0f} s".format_map(report)
            summary += "".join(f"; {len(report[key])} {key}" for key in ("rejected", "untimed") if report.get(key))
            return {"status": "passed"} | ({} if self.inputs.rehearse else {"summary": summary, "report": report})

        self.tunings[name] = attempt(tuned)
        self.call.record(f"tune-{name}", self.tunings[name])

    def jobs_of(self, name: str) -> list[Job]:
        try:
            check = CHECKS[name](self.programs, self.inputs)
        except UnfinishedError as error:
            self.record(name, error.result)
            return []
        results: dict[str, Result] = {}
        lock = threading.Lock()

        def conclude() -> None:
            self.record(name, attempt(lambda: check.conclude({piece: results[piece] for piece in check.pieces})))

        def work(piece: str, deadline: float) -> float:
            limit = deadline if self.inputs.rehearse else min(deadline, time.monotonic() + check.seconds)
            result = attempt(partial(check.pieces[piece], limit))
            with lock:
                results[piece] = result
                if len(results) == len(check.pieces):
                    conclude()
            return 0

        if not check.pieces:
            conclude()
        return [Job(partial(work, piece), Stage.CHECK, check.gigabytes + CONTEXT_GIGABYTES) for piece in check.pieces]

    def contests(self, names: list[str]) -> list[Contest]:
        """The smallest first, so that the others have left the GPU's memory when the largest is timed."""
        found = []
        for name in sorted(names, key=lambda name: COMPARED[name].workload.gigabytes):
            server = self.server(pinned=self.inputs.device == "cpu" and COMPARED[name].workload is not W4)
            try:
                found.append(Contest(name, self.inputs, server, self.call.note, self.compile_too, self.changes))
            except UnfinishedError as error:
                self.record(name, error.result)
        return found

    def in_rounds(self, checks: list[str], rows: list[str], end: float) -> None:
        """Each round prepares as much as fits, and then times it."""
        contests = self.contests(rows)
        jobs = [job for contest in contests for job in contest.first_jobs()]
        jobs += [job for name in checks for job in self.jobs_of(name)]

        def seconds(some: list[Contest]) -> float:
            return sum(each.seconds_for(each.unfinished()) + self.seconds_to_tune(each.name) for each in some)

        while jobs and (now := time.monotonic()) < end:
            self.call.note(f"a round begins with {len(jobs)} jobs waiting")
            jobs = schedule.side_by_side(jobs, self.room, schedule.preparing_deadline(now, end, seconds(contests)))
            for index, contest in enumerate(contests):
                if contest.ready:
                    contest.time_ready(end, seconds(contests[index + 1 :]), partial(self.tune, contest.name))
                jobs += contest.take_retries()
                if not contest.failure and not contest.unfinished():
                    jobs += contest.refinements()
                # A row that is not complete is recorded too, since the call may be cut short.
                if (result := contest.result()).get("best") or not contest.unfinished():
                    self.record(contest.name, result, shown=self.inputs.device == "cuda" or not contest.unfinished())
        for job in jobs:
            if job.stage == Stage.CHECK:
                job.work(end)
        for contest in contests:
            self.record(contest.name, contest.result())
            contest.close()

    def alone(self, name: str, deadline: float) -> Result:
        if name in OPERATIONS:
            server = self.server()
            self.tune(OPERATIONS[name], deadline)
            return operations(OPERATIONS[name], server, self.inputs, deadline)
        if name in PEER_ROWS:
            with closing(Server(self.python, "cpu", False, peer_packages(self.python))) as server:
                return race(name, self.inputs, server, deadline)
        if name in INTERFACES:
            return INTERFACES[name][1](self.inputs, self.python, deadline)
        if name == "table4":
            return studies.table4(self.inputs, deadline)
        if self.inputs.rehearse:
            return {"status": "skipped", "summary": "only times, so there is nothing to rehearse"}
        return epoch(self.inputs, deadline) if name == "epoch" else WAITS[name][1](self.inputs, deadline)

    def run(self, parts: list[str], end: float = math.inf) -> None:
        checks, rows, alone = ([name for name in kind if name in parts] for kind in (CHECKS, COMPARED, ALONE))
        needs = [ALONE[name] + self.seconds_to_tune(OPERATIONS.get(name, "")) for name in alone]
        with self.stack:
            for name in TRAINING * ("tune" in parts):
                self.tune(name, end)
            # On the CPU each row keeps its engine running, so rows go one by one.
            for some in [rows] if self.inputs.device == "cuda" else [[row] for row in rows]:
                self.in_rounds(checks, some, schedule.preparing_deadline(time.monotonic(), end, sum(needs)))
            for index, name in enumerate(alone):
                deadline = schedule.turn_deadline(time.monotonic(), end, needs[index], sum(needs[index + 1 :]))
                self.record(name, attempt(partial(self.alone, name, deadline)))

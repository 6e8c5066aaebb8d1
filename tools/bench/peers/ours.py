"""wherefore as a contestant: `predict DIR -`, with the model open."""

import fcntl
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from bench import Result
from bench.process import Command, UnfinishedError, ended, peak_bytes, scratch_text, started, text_of

# The most that Linux gives any user, so that a row's texts arrive together, as a file's do.
PIPE_BYTES = 2**20


def probability(answer: Result) -> float:
    """A story's is that of its likeliest pair."""
    return float(max((each["probability"] for each in answer.get("pairs", [answer])), default=0))


class Predicting:
    def __init__(self, command: Command, deadline: float, stack: ExitStack) -> None:
        self.began, self.deadline, self.errors = time.monotonic(), deadline, stack.enter_context(scratch_text())
        self.writer = stack.enter_context(ThreadPoolExecutor(1))
        # Closing the pipe to a process that has failed raises this.
        stack.enter_context(suppress(BrokenPipeError))
        pipe = subprocess.PIPE
        self.process = stack.enter_context(started(command, deadline, stdin=pipe, stdout=pipe, stderr=self.errors))
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        fcntl.fcntl(self.input, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def send(self, text: bytes) -> None:
        # If it has ended, `receive` says so.
        with suppress(BrokenPipeError):
            self.input.write(text)
            self.input.flush()

    def receive(self) -> bytes:
        if line := self.output.readline():
            return line
        code = self.process.wait() or 1
        raise UnfinishedError(ended(code, self.began, self.deadline, "", text_of(self.errors)).result())

    def run(self, lines: list[bytes], one_at_a_time: bool) -> tuple[float, list[float]]:
        """The milliseconds from the first text's sending to the last answer, and the probabilities."""
        whole, answers, began = b"".join(lines), [], time.perf_counter()
        if not one_at_a_time:
            self.writer.submit(self.send, whole)
        for line in lines:
            if one_at_a_time:
                self.send(line)
            answers.append(self.receive())
        milliseconds = (time.perf_counter() - began) * 1000
        return milliseconds, [probability(json.loads(answer)) for answer in answers]

    def peak_bytes(self) -> int | None:
        return peak_bytes(self.process.pid)

import functools
import json
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import wherefore

WEIGHTS = Path(__file__).resolve().parents[2] / "weights"
BERT = WEIGHTS / "checkpoints/bert"
COMMAND = Path(sys.executable).with_name("wherefore")
SCRATCH = tempfile.TemporaryDirectory()
QUIET = {"device": "cpu", "precision": "f32", "progress": False}
SMALL = QUIET | {"hidden": 6, "embedding_size": 8, "batch_size": 8}
CAUSAL = "Mia was late because the train was delayed."
STORY = "Mia cannot swim, the boat left the shore; she was terrified."


def released(name):
    return WEIGHTS / "released" / name


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


@functools.cache
def documents():
    path = Path(SCRATCH.name) / "documents.jsonl"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wherefore.convert("ecpe", "demo", out=path)
    return lines_of(path)


def command(*words, **options):
    return subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, timeout=120, **options)


def script(source, *arguments):
    return subprocess.run(
        [sys.executable, "-c", source, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
        caught = warnings.catch_warnings()
        caught.__enter__()
        self.addCleanup(caught.__exit__, None, None, None)
        warnings.simplefilter("ignore", wherefore.Note)

    def fails(self, kind, phrase, function, *arguments, **keywords):
        with self.assertRaises(kind) as raised:
            function(*arguments, **keywords)
        self.assertIn(phrase, str(raised.exception))
        self.assertNotIn("--", str(raised.exception))
        return raised.exception

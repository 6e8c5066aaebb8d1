"""Times what surrounds a model: the Python package beside Rust, and all of a prediction that is not the encoder."""

import json
import statistics
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from bench import Result
from bench.contestants import Engine
from bench.inputs import Inputs, read_lines, reshaped
from bench.peers.ours import Predicting
from bench.process import UnfinishedError, run
from bench.ratios import spread

RUNS = 9
LAYERS = 12
TEXTS = 60
W4 = "--data {corpus}"
W4_ALBERT = "--data {corpus} --encoder {albert} --seeded --documents 10"


def beside_rust(options: str, way: str, inputs: Inputs, python: str, deadline: float) -> Result:
    """W4 in turns with `through_python.py`, on the same model and samples."""
    if run([python, "-P", "-c", "import wherefore"]).status != "passed":
        raise UnfinishedError({"status": "skipped", "summary": f"{python} has no wherefore: see --python"})
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=inputs.scratch))
        command = inputs.command(f"bench --workload w4 {options} --repeats 1 --precision f32")
        rust = stack.enter_context(closing(Engine([*command, "--export", folder], deadline)))
        script = [python, "-P", str(Path(__file__).with_name("through_python.py")), folder, way, inputs.device]
        package = stack.enter_context(closing(Engine([*script, str(inputs.threads)], deadline)))
        ours, theirs = zip(*((package.run(deadline), rust.run(deadline)) for _ in range(RUNS)), strict=True)
    turns, samples = list(zip(ours, theirs, strict=True)), rust.report["samples"]
    result = {"status": "passed", "ms": spread(list(ours)), "runs": RUNS, "rust_ms": spread(list(theirs))}
    if way == "singly":
        extra = statistics.median(own - other for own, other in turns) * 1000 / samples
        return result | {"samples": samples, "extra_microseconds": extra}
    return result | {"samples": samples, "extra_share": statistics.median(own / other for own, other in turns) - 1}


def outside_encoder(workload: str, inputs: Inputs, _python: str, deadline: float) -> Result:
    """A model of one layer has all that is not a layer, and one of twelve tells what a layer takes."""
    inputs.require_relations()
    contexts = list(dict.fromkeys(row["context"] for row in read_lines(Path(inputs.relations))))
    lines = [f"{json.dumps({'text': text})}\n".encode() for text in contexts[:: len(contexts) // TEXTS][:TEXTS]]
    with ExitStack() as stack:

        def opened(layers: int) -> Callable[[], float]:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=inputs.scratch)))
            encoder = reshaped(inputs.bert, folder / "encoder", {"num_hidden_layers": layers})
            bench = f"bench --workload {workload} --seeded --batch-size 1 --batches 1 --steps 1 --repeats 1"
            run([*inputs.command(bench), "--encoder", encoder, "--export", folder / "model"], deadline).output()
            options = inputs.command("predict --precision int8")[2:]
            process = Predicting([inputs.binary, "predict", folder / "model", "-", *options], deadline, stack)
            process.run(lines, one_at_a_time=False)
            return lambda: process.run(lines, one_at_a_time=False)[0]

        shallow, deep = opened(1), opened(LAYERS)
        turns = [(shallow(), deep()) for _ in range(RUNS)]
    share = statistics.median((one - (whole - one) / (LAYERS - 1)) / whole for one, whole in turns)
    return {"status": "passed", "ms": spread([whole for _, whole in turns]), "runs": RUNS, "outside_share": share}


INTERFACES: dict[str, tuple[str, Callable[[Inputs, str, float], Result]]] = {
    "python-dicts": ("Python, a list of dicts, BiLSTM", partial(beside_rust, W4, "dicts")),
    "python-file": ("Python, a file, BiLSTM", partial(beside_rust, W4, "file")),
    "python-albert": ("Python, a list of dicts, ALBERT-base", partial(beside_rust, W4_ALBERT, "dicts")),
    "python-singly": (
        "Python, a call for each dict, BiLSTM",
        partial(beside_rust, f"{W4} --documents 300 --singly", "singly"),
    ),
    "outside-spans": (f"`spans`, BERT-base in int8, {TEXTS} texts", partial(outside_encoder, "w5")),
    "outside-pairs": (f"`pairs`, BERT-base in int8, {TEXTS} texts", partial(outside_encoder, "w6")),
}

"""The workloads, and the rows that are compared with PyTorch. Options name inputs in braces, as `Inputs` calls them."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    name: str
    options: str
    """Those that `wherefore bench` and `wherefore tune` share."""
    tiny: str
    """For a rehearsal."""
    gpu_steps: int
    """In each timed run."""
    gpu_repeats: int
    gigabytes: float
    """Of a GPU's memory, about what one contestant needs."""
    turn_seconds: float
    """On a GPU, about what timing one arrangement takes."""


W1 = Workload("w1", "--data {corpus}", "--hidden 8 --embedding-size 8 --batch-size 4", 64, 5, 0.5, 1.5)
W2 = Workload("w2", "--data {corpus} --encoder {albert} --seeded", "--hidden 8 --batch-size 2", 16, 3, 22, 8)
W3 = Workload("w3", "--data {relations} --encoder {bert} --seeded", "--batch-size 4", 64, 5, 5, 4)
W4 = Workload("w4", "--data {corpus}", "--hidden 8 --documents 2", 1, 3, 6, 15)
W5 = Workload("w5", "--data {relations} --encoder {bert} --seeded", "--batch-size 2", 64, 5, 5, 4)
W6 = Workload("w6", "--data {corpus} --encoder {chinese_bert} --seeded", "--batch-size 2", 64, 5, 6, 4)
LONG = "--data {long_relations} --max-length 512"
SLOW = "--steps 1 --repeats 3"


@dataclass(frozen=True)
class Row:
    label: str
    workload: Workload
    changes: str
    on_cpu: str
    """Fewer steps, and sometimes smaller batches."""
    cpu_arrangements: int | None = None
    """On the CPU, only so many of the likeliest tuned arrangements compete."""

    @property
    def options(self) -> str:
        return f"--workload {self.workload.name} {self.workload.options} {self.changes}".strip()

    @property
    def is_bilstm(self) -> bool:
        return "--encoder" not in self.options

    def timing(self, device: str, rehearse: bool) -> str:
        """The options that size its runs."""
        if rehearse:
            return f"{self.workload.tiny} --steps 2 --repeats 1"
        if device == "cpu":
            return f"--steps 1 --repeats 5 {self.on_cpu}"
        return f"--steps {self.workload.gpu_steps} --repeats {self.workload.gpu_repeats}"


HEADLINE = {
    "w1-attention": Row("W1, attention", W1, "--context attention", "--steps 4"),
    "w1-bilstm": Row("W1, BiLSTM context", W1, "--context bilstm", "--steps 4"),
    "w1-concat": Row("W1, concatenation", W1, "--context concat", "--steps 4"),
    "w2": Row("W2, ALBERT-base", W2, "--context attention", f"--batch-size 8 {SLOW}"),
    "w3": Row("W3, BERT-base", W3, "", SLOW),
    "w4-bilstm": Row("W4, BiLSTM", W4, "", "--repeats 3"),
    "w4-albert": Row("W4, ALBERT-base", W4, "--encoder {albert} --seeded", "--documents 5 --repeats 3"),
}
UNTUNED = {
    "batch-1": Row("W1, batch 1", W1, "--batch-size 1", "--steps 16"),
    "batch-16": Row("W1, batch 16", W1, "--batch-size 16", "--steps 8"),
    "batch-1024": Row("W1, batch 1,024", W1, "--batch-size 1024", SLOW, 3),
    "hidden-64": Row("W1, hidden 64", W1, "--hidden 64", "--steps 2"),
    "hidden-256": Row("W1, hidden 256", W1, "--hidden 256", SLOW, 3),
    "hidden-512": Row("W1, hidden 512", W1, "--hidden 512", SLOW, 3),
    "long-clauses": Row("W1, clauses eight times as long", W1, "--data {long_clauses} --batch-size 24", "--steps 2"),
    "ten-times": Row("W1, ten times the corpus and its vocabulary", W1, "--data {ten_times}", SLOW, 3),
    "bare": Row("W1, no mask or aggregation", W1, "--no-mask --no-aggregate", "--steps 2"),
    "w2-batch-1": Row("W2, batch 1", W2, "--batch-size 1", "--steps 2 --repeats 3", 1),
    "w2-bilstm": Row("W2, BiLSTM context", W2, "--context bilstm", f"--batch-size 3 {SLOW}", 1),
    "w2-concat": Row("W2, concatenation", W2, "--context concat", f"--batch-size 3 {SLOW}", 1),
    "w2-joint": Row("W2, joint model", W2, "--context joint", f"--batch-size 3 {SLOW}", 1),
    "w3-batch-1": Row("W3, batch 1", W3, "--batch-size 1", "--steps 2 --repeats 3", 1),
    "w5": Row("W5, `spans`", W5, "", SLOW, 1),
    "w6": Row("W6, `pairs`", W6, "", f"--batch-size 8 {SLOW}", 1),
    "w3-512": Row("W3, 512 tokens", W3, LONG, f"--batch-size 1 {SLOW}", 1),
}


def in_bf16(rows: dict[str, Row], *names: str, cpu_arrangements: int | None = None) -> dict[str, Row]:
    """For the CPU, where the rows above are in f32. On a GPU they are in bf16 already."""

    def twin(row: Row) -> Row:
        label, options = f"{row.label}, bf16", f"{row.changes} --precision bf16"
        return replace(row, label=label, changes=options, cpu_arrangements=cpu_arrangements)

    return {f"{name}-bf16": twin(rows[name]) for name in names}


def headline(*workloads: Workload) -> list[str]:
    return [name for name, row in HEADLINE.items() if row.workload in workloads]


TRAINING = headline(W1, W2, W3)
HEADLINE_BF16 = in_bf16(HEADLINE, *TRAINING)
UNTUNED_BF16 = in_bf16(UNTUNED, "batch-16", "hidden-256", cpu_arrangements=4)
UNTUNED_BF16 |= in_bf16(UNTUNED, "w2-joint", "w3-batch-1", "w3-512", cpu_arrangements=2)
UNTUNED_BF16 |= in_bf16(UNTUNED, "w5", "w6", cpu_arrangements=3)
TUNED = HEADLINE | HEADLINE_BF16
COMPARED = TUNED | UNTUNED | UNTUNED_BF16

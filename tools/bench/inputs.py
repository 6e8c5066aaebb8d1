"""The files that checks and rows run on. Each is made in a scratch folder when it is first wanted."""

import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from bench import CHECKPOINTS
from bench.process import Command, UnfinishedError, run

Line = dict[str, Any]

DEMO = "demo"
REHEARSAL_DOCUMENTS = 30
REHEARSAL_SHAPE = {
    "embedding_size": 8,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}


def read_lines(path: Path) -> Iterator[Line]:
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def options_of(text: str) -> dict[str, list[str]]:
    """Each option's values. Of an option that is given twice, only the later is kept."""
    return {name: values for name, *values in map(str.split, f" {text}".split(" --")[1:])}


def reshaped(source: Path, folder: Path, changes: dict[str, Any]) -> Path:
    """A copy of an encoder, without weights, in which those settings that it has are changed."""
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({key: changes.get(key, config[key]) for key in config}))
    return folder


@dataclass
class Sources:
    corpus: str
    """This and `relations` are what `--data` takes."""
    relations: str
    encoders: Path
    """Has W2's and W3's encoders in `w2` and `w3`, and perhaps ALBERT's weights in `albert`."""
    english: Path | None
    stand_ins: dict[str, str]
    """What takes the place of each source that could not be had."""


@dataclass
class Inputs:
    binary: Path
    sources: Sources
    scratch: Path
    device: str
    precision: str
    threads: int
    architecture: int = 0
    """A GPU's compute capability without its point."""
    rehearse: bool = False
    """Corpora and encoders are tiny, and PyTorch stays on the CPU."""
    libtorch: bool = False
    """The C++ program competes too."""

    @property
    def pytorch_device(self) -> str:
        return "cpu" if self.rehearse else self.device

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def command(self, text: str) -> list[str]:
        """A command of wherefore's that computes, on the chosen device. Its options come after its other words."""
        words = text.partition(" --")[0].split()
        for name, values in options_of(f"{text} --device {self.device} --threads {self.threads}").items():
            words += [f"--{name}", *values]
        return [str(self.binary), *(word.format_map(self) for word in words)]

    def write(self, name: str, lines: Iterable[Line]) -> Path:
        path = self.scratch / f"{name}.jsonl"
        with path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        return path

    def made_by(self, command: Command, name: str) -> Path:
        """The command's last option takes the path to write."""
        run([*command, self.scratch / name]).output()
        return self.scratch / name

    def ecpe(self, name: str, source: str | Path) -> str | Path:
        if not self.rehearse:
            return source
        whole = self.made_by([self.binary, "convert", "ecpe", source, "--out"], f"whole-{name}.jsonl")
        return self.write(name, islice(read_lines(whole), REHEARSAL_DOCUMENTS))

    def require_relations(self) -> None:
        """Only `wherefore bench` makes relations out of the demo corpus."""
        if self.sources.relations == DEMO:
            raise UnfinishedError({"status": "skipped", "summary": "it needs EventStoryLine: see --relations"})

    def spread_relations(self, name: str, count: int) -> Path:
        """From all over the file, since neighbours share a context and so a split."""
        self.require_relations()
        rows = list(read_lines(Path(self.sources.relations)))
        return self.write(name, rows[:: max(len(rows) // count, 1)])

    def encoder(self, name: str) -> Path:
        source = self.sources.encoders / name
        return reshaped(source, self.scratch / name, REHEARSAL_SHAPE) if self.rehearse else source

    @cached_property
    def corpus(self) -> str | Path:
        return self.ecpe("corpus", self.sources.corpus)

    @cached_property
    def english(self) -> str | Path:
        return self.ecpe("english", self.sources.english or DEMO)

    @cached_property
    def relations(self) -> str | Path:
        if self.sources.relations == DEMO:
            return DEMO
        return self.spread_relations("relations", REHEARSAL_DOCUMENTS) if self.rehearse else self.sources.relations

    @property
    def real_relations(self) -> str | Path:
        self.require_relations()
        return self.relations

    @cached_property
    def albert(self) -> Path:
        return self.encoder("w2")

    @cached_property
    def bert(self) -> Path:
        return self.encoder("w3")

    @cached_property
    def chinese_bert(self) -> Path:
        """W3's shape with W2's tokenizer, which is bert-base-chinese's shape."""
        size = json.loads((self.albert / "config.json").read_text())["vocab_size"]
        folder = reshaped(self.bert, self.scratch / "chinese-bert", {"vocab_size": size})
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(self.albert / name, folder / name)
        return folder

    @cached_property
    def pretrained(self) -> Path:
        folder = CHECKPOINTS / "albert" if self.rehearse else self.sources.encoders / "albert"
        if not folder.is_dir():
            raise UnfinishedError({"status": "skipped", "summary": "ALBERT's weights are not here"})
        return folder

    @cached_property
    def documents(self) -> Path:
        return self.made_by([self.binary, "convert", "ecpe", self.corpus, "--out"], "documents.jsonl")

    @cached_property
    def samples(self) -> Path:
        return self.made_by([self.binary, "sample", self.corpus, "--out"], "samples.jsonl")

    @cached_property
    def bilstm_model(self) -> Path:
        return self.made_by([*self.command("train conditional --data {corpus} --max-steps 1"), "--out"], "bilstm")

    @cached_property
    def bert_model(self) -> Path:
        bench = "bench --workload w3 --data {few_relations} --encoder {bert} --seeded --batch-size 1 --batches 1"
        return self.made_by([*self.command(f"{bench} --steps 1 --repeats 1"), "--export"], "bert")

    @cached_property
    def long_clauses(self) -> Path:
        def lengthened(document: Line) -> Line:
            clauses = document["clauses"]
            return document | {"clauses": [" ".join((clauses * 8)[at : at + 8]) for at in range(len(clauses))]}

        return self.write("long-clauses", map(lengthened, read_lines(self.documents)))

    @cached_property
    def ten_times(self) -> Path:
        def renamed(document: Line, copy: int) -> Line:
            clauses = [" ".join(f"{word}{copy}" for word in clause.split()) for clause in document["clauses"]]
            return document | {"id": f"{document['id']}-{copy}", "clauses": clauses}

        copies = (renamed(document, copy) for copy in range(10) for document in read_lines(self.documents))
        return self.write("ten-times", copies)

    @cached_property
    def few_relations(self) -> Path:
        return self.spread_relations("few-relations", 60)

    @cached_property
    def long_relations(self) -> Path:
        def lengthened(row: Line) -> Line:
            return row | {"context": " ".join([row["context"]] * (512 // len(row["context"].split()) + 1))}

        return self.write("long-relations", map(lengthened, read_lines(self.few_relations)))

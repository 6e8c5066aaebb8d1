"""Builds the binaries that tools/gpu-check runs and gathers them, with a corpus, in bundle/."""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_check import BUNDLE, REPOSITORY

SIZE_LIMIT = 64 * 2**20
CORPUS_FILES = ("original_ecpe.txt", "final_labels.txt", "conditions.tsv")
CARGO_ARGUMENTS = {
    "wherefore": ["build", "--package", "wherefore", "--bin", "wherefore"],
    "engine": ["test", "--no-run", "--package", "wherefore", "--test", "engine"],
    "probes": ["test", "--no-run", "--package", "simulator", "--test", "probes"],
}


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=True).stdout


def build(name: str) -> Path:
    """The release profile strips what it builds."""
    lines = output_of("cargo", *CARGO_ARGUMENTS[name], "--release", "--message-format", "json-render-diagnostics")
    for message in map(json.loads, lines.splitlines()):
        if message.get("executable") and message["target"]["name"] == name:
            return Path(message["executable"])
    sys.exit(f"cargo built no executable named {name}")


def commit_of(folder: Path) -> str:
    """Builds of uncommitted code are told apart by their content, so that their results are never merged."""
    commit = output_of("git", "rev-parse", "HEAD").strip()
    if not output_of("git", "status", "--porcelain", "--", ".", ":!benches/results"):
        return commit
    content = hashlib.sha256(b"".join((folder / name).read_bytes() for name in CARGO_ARGUMENTS))
    return f"{commit}-dirty-{content.hexdigest()[:8]}"


def gather(corpus: Path, folder: Path) -> int:
    (folder / "data").mkdir(parents=True)
    for name in CORPUS_FILES:
        shutil.copyfile(corpus / name, folder / "data" / name)
    for name in CARGO_ARGUMENTS:
        shutil.copy(build(name), folder / name)
    (folder / "commit").write_text(commit_of(folder) + "\n")
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/gpu-bundle", description=__doc__)
    parser.add_argument("corpus", type=Path, help=f"a folder with {', '.join(CORPUS_FILES)}")
    corpus = parser.parse_args().corpus
    try:
        # The old bundle stays until the new one is whole; it may hold the only copy of the corpus.
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "bundle"
            size = gather(corpus, folder)
            if size >= SIZE_LIMIT:
                sys.exit(f"the bundle would be {size / 2**20:.1f} MiB; it must be under {SIZE_LIMIT // 2**20} MiB")
            shutil.copytree(folder, BUNDLE, dirs_exist_ok=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu-bundle: {error}")
    print(f"{BUNDLE}: {size / 2**20:.1f} MiB")

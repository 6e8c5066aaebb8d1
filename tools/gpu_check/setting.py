"""What every part of the check works with."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from gpu_check.process import run

REHEARSAL_SIZES = ["--hidden", "8", "--embedding-size", "8", "--batch-size", "4"]
REHEARSAL_DOCUMENTS = 30


@dataclass
class Setting:
    bundle: Path
    scratch: Path
    python: str
    rehearse: bool

    @property
    def wherefore(self) -> Path:
        return self.bundle / "wherefore"

    def workload(self, deadline: float) -> list[str]:
        """The arguments that `train` and `bench` share: the corpus at the default sizes, or a slice at tiny ones."""
        if not self.rehearse:
            return ["--device", "cuda", "--data", str(self.bundle / "data")]
        path = self.scratch / "slice.jsonl"
        if not path.exists():
            converted = run([self.wherefore, "convert", "ecpe", self.bundle / "data", "--out", path], deadline)
            if converted.status != "passed":
                raise RuntimeError(f"wherefore convert {converted.status}: {converted.stderr}")
            path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:REHEARSAL_DOCUMENTS]))
        return ["--device", "cuda", "--data", str(path), *REHEARSAL_SIZES]


def cuda_tool(name: str) -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which(name) or shutil.which(name, path=toolkit / "bin")

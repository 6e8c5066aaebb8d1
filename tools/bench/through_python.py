"""Does W4 through the Python package, and takes turns as `wherefore bench --in-turns` does."""

import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import wherefore


def main() -> None:
    folder, way, device, threads = sys.argv[1:5]
    options: dict[str, Any] = {"device": device, "precision": "f32", "threads": int(threads)}
    path = Path(folder) / "samples.jsonl"
    rows = list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    warnings.simplefilter("ignore", wherefore.Note)

    def run() -> float:
        # Opened afresh, so that it remembers no clause from the run before.
        model, began = wherefore.Model(folder, **options), time.perf_counter()
        if way == "singly":
            for row in rows:
                model.predict([row])
            return (time.perf_counter() - began) * 1000
        predictions = model.predict(path if way == "file" else rows)
        milliseconds = (time.perf_counter() - began) * 1000
        assert len(predictions) == len(rows)
        return milliseconds

    print(json.dumps({"ms": run()}), flush=True)
    for _ in sys.stdin:
        print(run(), flush=True)


if __name__ == "__main__":
    main()

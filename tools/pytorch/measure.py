"""Checks and times one arrangement. Each gets its own process, for its own peak memory and its own failures."""

import ctypes
import json
import math
import re
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from arrangements import Arrangement
from schema import Workload
from training_step import Trainer

# Relative errors. The loss is compared with the engine's, whose precision bounds the agreement too.
LOSS_TOLERANCE = {"f32": 1e-5, "tf32": 1e-3, "fp16": 1e-3, "bf16": 4e-3}
# An untrained model's loss hardly depends on its encoder, so every gradient is also compared with plain f32 PyTorch's.
GRADIENT_TOLERANCE = {"f32": 1e-3, "tf32": 3e-2, "fp16": 3e-2}
# A tensor's gradient can all but cancel; it is judged as if it had at least this share of the whole gradient's norm.
GRADIENT_FLOOR = 1e-4
REFERENCE_GRADIENTS = "gradients.safetensors"


def set_up(arrangement: Arrangement, device: str, threads: int) -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = arrangement.precision != "f32"
    torch.backends.cuda.matmul.allow_tf32 = arrangement.precision != "f32" and not arrangement.plain
    if device == "cpu" and not arrangement.plain:
        torch.set_flush_denormal(True)
        # glibc otherwise returns large blocks to the system and faults them in again at every step.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
    # Last, since threads inherit the denormal mode when they start.
    torch.set_num_threads(threads)


def load(arrangement: Arrangement, folder: Path, device: str, threads: int) -> tuple[Workload, Trainer]:
    set_up(arrangement, device, threads)
    workload = Workload.from_json(json.loads((folder / "workload.json").read_text()))
    return workload, Trainer(arrangement, workload, load_file(folder / "model.safetensors"), device)


def write_reference(folder: Path, device: str, threads: int) -> dict[str, Any]:
    _, trainer = load(Arrangement("f32", plain=True), folder, device, threads)
    loss = trainer.start(dropout=0.0)(0).item()
    save_file(trainer.gradients(), folder / REFERENCE_GRADIENTS)
    return {"status": "passed", "version": str(torch.__version__), "loss": loss}


def gradient_errors(gradients: dict[str, Tensor], reference: dict[str, Tensor]) -> dict[str, float]:
    floor = GRADIENT_FLOOR * math.hypot(*(tensor.norm().item() for tensor in reference.values()))
    return {
        name: (gradients[name] - expected).nan_to_num(nan=math.inf).norm().item() / max(expected.norm().item(), floor)
        for name, expected in reference.items()
    }


def check(trainer: Trainer, folder: Path, engine: dict[str, Any]) -> dict[str, Any]:
    """Takes one real step, graph and all, from the initial weights with dropout off."""
    precision = trainer.arrangement.precision
    loss = trainer.start(dropout=0.0)(0).item()
    errors = gradient_errors(trainer.gradients(), load_file(folder / REFERENCE_GRADIENTS))
    worst = max(errors, key=errors.__getitem__)
    if not math.isclose(loss, engine["loss"], rel_tol=max(LOSS_TOLERANCE[p] for p in (precision, engine["precision"]))):
        return {"status": "mismatch", "error": f"its loss is {loss:.7g}, the engine's is {engine['loss']:.7g}"}
    if errors[worst] > GRADIENT_TOLERANCE[precision]:
        return {"status": "mismatch", "error": f"the gradient of {worst} is off by {errors[worst]:.2g} of its norm"}
    return {"status": "passed", "loss": loss, "gradient_error": errors[worst]}


def peak_host_bytes() -> int | None:
    found = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 if found else None


def measure(
    arrangement: Arrangement, folder: Path, engine: dict[str, Any], device: str, threads: int, steps: int, repeats: int
) -> dict[str, Any]:
    workload, trainer = load(arrangement, folder, device, threads)
    result = check(trainer, folder, engine)
    if result["status"] != "passed":
        return result
    if trainer.on_gpu:
        trainer.optimizer.zero_grad()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    step = trainer.start(workload.config.dropout)
    batches = len(workload.batches)
    times = []
    # The first run is not timed. It visits every batch, so that each shape's kernels are built and cached.
    for first, count in [(0, batches)] + [(run * steps, steps) for run in range(repeats)]:
        began = time.perf_counter()
        for index in range(first, first + count):
            loss = step(index % batches)
        if trainer.on_gpu:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - began) * 1000 / count)
    if not math.isfinite(loss.item()):
        return {"status": "mismatch", "error": "its loss is not finite after training"}
    return result | {
        "step_ms": {"median": statistics.median(times[1:]), "min": min(times[1:]), "max": max(times[1:])},
        "peak_host_bytes": peak_host_bytes(),
        "device_bytes": torch.cuda.max_memory_reserved() if trainer.on_gpu else None,
    }

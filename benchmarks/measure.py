"""Running one measurement in a process of its own, so that its peak memory is its own."""

import csv
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def run_child(arguments):
    """Run Python with these arguments. Returns what it printed, and its peak memory in GiB."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=out, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        out.seek(0), errors.seek(0)
        if status:
            raise RuntimeError(f"{arguments} failed:\n{errors.read()}")
        return out.read(), usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def in_child(function, *arguments):
    """Call a function in a new process, whose memory is gone before the next measurement."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(function, *arguments).result()


def fit(graph, epochs, options, device="cpu"):
    """Run `s3lightning fit` with its default logging. Returns metrics.csv's rows, and the
    peak GiB on the host and on the GPU.
    """
    with tempfile.TemporaryDirectory() as folder:
        settings = {"max_epochs": epochs, "accelerator": device, "default_root_dir": folder}
        trainer = [f"--trainer.{name}={value}" for name, value in settings.items()]
        _, peak = run_child(
            ["-m", "s3lightning", "fit", *options, f"--data.dataset={graph}", *trainer]
        )
        run = next(Path(folder).iterdir())
        on_gpu = json.loads((run / "summary.json").read_text())["peak_gpu_memory_bytes"] or 0
        return read_metrics(run), peak, on_gpu / 2**30


def read_metrics(run):
    with (run / "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


def print_row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|" + "---|" * len(cells))

"""Two CPU ranks, for real."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from s3lightning.cli import run_command
from tests.ranks import converging

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")


def test_two_ranks_under_torchrun_match_full_batch_and_one_rank(tmp_path):
    converging(8, callbacks=[ModelCheckpoint(tmp_path, "one")])
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

    command = [*launch, *meeting, "-m", "tests.ranks", tmp_path]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=400
    )

    assert done.returncode == 0, done.stderr[-6000:]
    alone = max(converging(20).column("val/acc"))
    from_two = converging(20, ckpt_path=tmp_path / "two.ckpt")
    scores = [*torch.load(tmp_path / "scores.pt"), max(from_two.column("val/acc"))]
    assert alone > 0.8
    assert scores == pytest.approx([alone] * 3, abs=0.03)


@pytest.mark.parametrize("launcher", ["lightning", "torchrun"])
def test_two_machines_leave_one_run_folder(launcher, tmp_path):
    """Each has a working folder and a cache of its own, and they meet on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = ["--trainer.num_nodes=2", "--trainer.strategy=ddp", "--trainer.accelerator=cpu"]
    options += ["--trainer.max_epochs=8", "--resample.every_n_epochs=3"]
    jobs = []
    for node in "01":
        (tmp_path / node).mkdir()
        launch, environment = [], os.environ | ENVIRONMENT | {"S3LIGHTNING_CACHE": "cache"}
        if launcher == "torchrun":
            launch = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
            launch += ["--master-addr=127.0.0.1", f"--master-port={port}"]
        else:
            environment |= {"NODE_RANK": node, "MASTER_PORT": str(port)}
        command = [sys.executable, *launch, "-m", "s3lightning", "fit", *options]
        jobs.append(subprocess.Popen(command, cwd=tmp_path / node, env=environment))
    try:
        assert [job.wait(200) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.terminate()

    (folder,) = tmp_path.glob("*/runs/*")
    assert folder.is_relative_to(tmp_path / "0")
    assert len(list(folder.glob("wandb/offline-run-*"))) == 1
    options = [f"--config={folder}/config.yaml", f"--ckpt_path={folder}/checkpoints/best.ckpt"]
    alone = run_command(["test", *options, "--trainer.num_nodes=1", "--trainer.strategy=auto"])
    scores = [json.loads((run / "summary.json").read_text())["test"] for run in (folder, alone)]
    assert scores[0] == scores[1] > 0.7


def test_a_killed_rank_ends_the_job_which_then_resumes(tmp_path):
    options = ["--trainer.devices=2", "--trainer.strategy=ddp", "--trainer.accelerator=cpu"]
    options += ["--trainer.max_epochs=100000", "--resample.every_n_epochs=2"]
    command = [sys.executable, "-m", "s3lightning", "fit", *options]
    job = subprocess.Popen(command, cwd=tmp_path, env=os.environ | ENVIRONMENT)
    try:
        deadline = time.monotonic() + 200
        while not list(tmp_path.glob("runs/*/checkpoints/last.ckpt")):
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        (rank,) = (p for p in psutil.Process(job.pid).children() if "fit" in p.cmdline())
        rank.kill()
        assert job.wait(100) != 0
    finally:
        job.kill()

    (folder,) = (tmp_path / "runs").iterdir()
    assert len(list(folder.glob("wandb/offline-run-*"))) <= 1
    last = folder / "checkpoints" / "last.ckpt"
    epochs = torch.load(last, weights_only=True)["epoch"] + 4
    options = [f"--config={folder}/config.yaml", f"--ckpt_path={last}", "--trainer.logger=false"]
    options += [f"--trainer.max_epochs={epochs}", "--trainer.devices=1", "--trainer.strategy=auto"]
    resumed = run_command(["fit", *options])
    with (resumed / "metrics.csv").open() as file:
        assert [int(row["epoch"]) for row in csv.DictReader(file)] == list(range(epochs))
    assert json.loads((resumed / "summary.json").read_text())["test"] > 0.7

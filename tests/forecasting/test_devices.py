import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

import clef
from clef.datasets import writing
from clef.datasets.shards import Shard
from clef.training import datamodule
from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware, launched
from clef.training.rounds import Rounds, share_out
from clef.workers import cores

needs_two_cores = pytest.mark.skipif(cores() < 2, reason="needs two CPU cores")
STEPS = 53  # a round and a short one


@pytest.fixture(scope="module")
def uneven_data(make_ward, prepare, tmp_path_factory):
    """Five training shards and three of validation, for two processes."""
    ward = make_ward(130)
    splits = ["train"] * 80 + ["val"] * 45 + ["test"] * 5
    ward.subjects = ward.subjects.with_columns(split=pl.Series(splits))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "SHARD_VALUES", 560)
        data = prepare(tmp_path_factory.mktemp("uneven"), **vars(ward))
    assert (len(data.shards("train")), len(data.shards("val"))) == (5, 3)
    return data


@pytest.fixture(scope="module")
def alone(uneven_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone") / "run"
    return clef.fit(uneven_data, out=out, max_steps=STEPS, parts=2, dropout=0.2, accelerator="cpu")


def assert_same_run(folder, expected):
    ours, theirs = (pl.read_csv(f / "logs" / "forecasts.csv") for f in (folder, expected.path))
    ours, theirs = (log.drop("seconds").to_numpy() for log in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert (folder / "effects.parquet").read_bytes() == (
        expected.path / "effects.parquet"
    ).read_bytes()
    assert clef.Run.load(folder).evaluate().relative_mae == pytest.approx(
        expected.evaluate().relative_mae, abs=1e-3
    )
    assert [path.name for path in folder.parent.glob("[!.]*")] == [folder.name]


@needs_two_cores
def test_two_processes_give_the_gradients_and_validation_score_of_one(uneven_data, tmp_path):
    def first_steps(folder, hardware):
        from lightning import Callback

        from clef.training.trainer import quietly, train

        found = {}

        class Recorder(Callback):
            def on_before_optimizer_step(self, trainer, model, optimizer):
                for name, weight in model.forecaster.named_parameters():
                    found[f"{trainer.global_step} {name}"] = weight.grad.clone()

        model = clef.ForecastModule(module)
        with quietly():
            train(model, module, hardware, [Recorder()])
        torch.save((found, model.best_score), folder / f"{hardware.devices}-{hardware.rank}.pt")

    module = TrajectoryDataModule(uneven_data.path, clef.Options(max_steps=3, parts=2, dropout=0.2))
    assert len(module.held_out()) % 2 == 1
    for devices in (1, 2):
        Hardware.chosen("cpu", 32, devices).run(partial(first_steps, tmp_path))

    (expected, score), *ranks = (torch.load(tmp_path / f"{n}.pt") for n in ("1-0", "2-0", "2-1"))
    assert expected["2 embed.weight"].abs().max() > 0
    for gradients, own_score in ranks:
        torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-6)
        assert own_score == pytest.approx(score, abs=1e-6)


@needs_two_cores
def test_a_script_with_no_main_guard_fits_one_run_on_two_devices(uneven_data, alone, tmp_path):
    out, script = tmp_path / "runs" / "run", tmp_path / "script.py"
    script.write_text(
        f"import clef\nprint('began')\nclef.fit({str(uneven_data.path)!r}, out={str(out)!r}, "
        f"devices=2, accelerator='cpu', max_steps={STEPS}, dropout=0.2)"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("began\n", "")
    assert_same_run(out, alone)


def fit_arguments(data):
    options = ["--max-steps", str(STEPS), "--dropout", "0.2", "--accelerator", "cpu"]
    return ["-m", "clef_cli", "fit", data.path, *options]


def test_torchrun_writes_the_run_of_one_process(uneven_data, alone, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    command = [sys.executable, *launcher, *fit_arguments(uneven_data)]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_same_run(tmp_path / "runs" / "data-transformer-delayed", alone)


def test_two_slurm_nodes_write_the_run_of_one_process(uneven_data, alone, tmp_path):
    """With the variables that srun sets, and both nodes on this machine."""
    job = {"NTASKS": 2, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 2}  # as of `srun -n 2 -N 2`
    job |= {"NODELIST": "localhost", "JOB_ID": 7, "LOCALID": 0}
    command = [sys.executable, *fit_arguments(uneven_data), "--num-nodes", "2"]
    port, tasks = free_port(), []
    for node in (0, 1):
        told = {f"SLURM_{k}": str(v) for k, v in (job | {"PROCID": node, "NODEID": node}).items()}
        environment = os.environ | told | {"MASTER_PORT": str(port)}
        tasks.append(subprocess.Popen(command, cwd=tmp_path, env=environment))
    assert [task.wait(300) for task in tasks] == [0, 0]
    assert_same_run(tmp_path / "runs" / "data-transformer-delayed", alone)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize(
    ("told", "gpus", "device", "threads"),
    [
        ({"GPUS_PER_TASK": 1, "CPUS_PER_TASK": 8}, 1, 0, 8),
        ({"GPUS_ON_NODE": 4, "CPUS_ON_NODE": 24}, 4, 3, 6),
        ({}, 4, 3, 2),
    ],
)
def test_a_task_of_srun_takes_the_gpu_and_the_cores_that_are_its_own(
    told, gpus, device, threads, monkeypatch
):
    step = {"STEP_NUM_TASKS": 4, "STEP_NUM_NODES": 1, "PROCID": 3, "LOCALID": 3, "NTASKS": 4}
    for name, value in (step | told | {"NODELIST": "node[7-9]", "JOB_ID": 120034}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(Hardware, "joined", lambda _, at: nullcontext(met.append(at)))
    met = []
    with launched("auto", 32, None, None) as place:
        assert (place.rank, place.processes, place.device, place.threads) == (3, 4, device, threads)
    assert met == ["tcp://node7:15034"]
    monkeypatch.delenv("SLURM_GPUS_PER_TASK", raising=False)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(clef.ClefError, match="has 1 GPU"), launched("auto", 32, None, None):
        pass


def test_a_batch_script_that_skips_srun_fits_alone(ward_data, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert clef.fit(ward_data, out=tmp_path / "run", max_steps=2).options.parts == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "--devices", 999], "--devices 999 asks for more than exist"),
        (["tune", "--devices", 999], "--devices 999 asks for more than exist"),
        (["fit", "--devices", 0], "1 or more"),
        (["fit", "--num-nodes", 2], "torchrun or srun"),
        (["fit", "--precision", 8], "32, bf16, 16"),
        (["fit", "--precision", 16, "--accelerator", "cpu"], "needs a GPU"),
    ],
)
def test_hardware_that_is_not_there_gets_one_message(command, ward_data, arguments, message):
    done = command(*arguments, ward_data.path)
    assert done.status == 1
    assert message in done.err


@pytest.mark.parametrize("encoder", ["transformer", "xlstm"])
def test_mixed_precision_trains_as_full_precision_does(ward_data, tmp_path, encoder):
    full, mixed = (
        clef.fit(ward_data, out=tmp_path / p, precision=p, encoder=encoder, max_steps=12)
        for p in ("32", "bf16")
    )
    scores = [run.evaluate().relative_mae for run in (full, mixed)]
    assert scores[0] != scores[1] == pytest.approx(scores[0], abs=0.01)


def test_batches_drawn_in_another_process_give_the_same_run(run, ward_data, tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "loader_workers", lambda *_: 1)
    monkeypatch.setattr(Rounds, "batches", None)  # so none can be drawn in this process
    fed = clef.fit(ward_data, out=tmp_path / "run", max_steps=100)
    ours, theirs = (load_file(r.path / "weights.safetensors") for r in (fed, run))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def test_a_fit_inside_a_users_own_pool_starts_no_process(ward_data, tmp_path, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)  # as Pool's workers are
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    monkeypatch.setattr("clef.training.hardware.FEWEST_STEPS_FOR_WORKERS", 0)
    assert clef.fit(ward_data, out=tmp_path / "run", max_steps=2).options.max_steps == 2


def test_workers_end_when_their_parent_is_killed():
    script = (
        "import os, time\nfrom clef.workers import workers\nwith workers(1) as pool:\n"
        "    print(pool.submit(os.getpid).result(), flush=True)\n"
        "    pool.submit(time.sleep, 600).result()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        parent.stdout.read()  # ends only when every process that inherited it has
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


def test_ctrl_c_ends_the_workers_at_once_and_their_notes_arrive():
    script = (
        "import logging, signal, time\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import polars\nfrom clef.workers import run_together\n"
        "run_together([lambda: (logging.getLogger('clef.x').error('hi'), time.sleep(600))], 1)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        assert parent.stderr.readline() == b"hi\n"
        parent.send_signal(signal.SIGINT)
        assert parent.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=9), st.integers(1, 8))
def test_parts_share_out_every_transition_once_and_evenly(sizes, parts):
    shards = [Shard(Path(str(i)), 3, size + 3, 0) for i, size in enumerate(sizes)]
    shares = [
        [(piece.shard, place) for piece in pieces for place in range(piece.start, piece.stop)]
        for pieces in share_out(shards, parts)
    ]
    everything = [(shard, place) for shard in shards for place in range(shard.steps - 3)]
    assert [item for share in shares for item in share] == everything
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_a_process_reads_only_its_own_shards(uneven_data, monkeypatch):
    module = TrajectoryDataModule(uneven_data.path, clef.Options(parts=2))
    rounds, read, load = module.rounds, [], Shard.load
    monkeypatch.setattr(Shard, "load", lambda shard: read[-1].append(shard) or load(shard))
    draw = partial(datamodule.draw_examples, mode=module.options.mode)
    for part in (0, 1):
        read.append([])
        list(replace(rounds, _held={}).batches(draw, module.options, 0, [part]))
    first, second = map(set, read)
    assert first | second == set(uneven_data.shards("train"))
    assert len(first & second) <= 1

"""Real processes: killed and restarted, and training together over gloo on loopback."""

import contextlib
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch

import stepcalc as sc
from tests.live.torch_checks import CHECKS, train_on_stream
from tests.live.torch_processes import EXAMPLE, LOOPBACK, run_as_rank, run_example, train

TIMEOUT = 300  # seconds after which a child counts as hung
DATASETS = {
    "padded": sc.Data(45),
    "one rank is all padding": sc.Data(37, last_batch="fill"),
    "carried": sc.Data(44, leftover="carry"),
}


@contextlib.contextmanager
def child(target, *arguments):
    """A new process, from a server that has imported torch once. It does not outlive the block."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo"])
    process = context.Process(target=target, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def run_together(*commands):
    """Run each (function, *arguments) in a child, all at once, and wait until all succeed."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(child(*command)) for command in commands]
        for process in processes:
            process.join(TIMEOUT)
            assert process.exitcode == 0


def saved_weights(folder):
    return torch.load(folder / "checkpoint.pt", weights_only=True)["model"]


def read_log(folder):
    return (folder / "log.txt").read_text()


def log_size(folder):
    path = folder / "log.txt"
    return path.stat().st_size if path.exists() else 0


def run_example_and_kill(folder, *, after_log_size, delay):
    """Kill the example soon after its log passes a size. Return whether it was still running."""
    with child(run_example, folder) as process:
        deadline = time.monotonic() + TIMEOUT
        while process.is_alive() and log_size(folder) <= after_log_size:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        time.sleep(delay)
    return process.exitcode == -signal.SIGKILL


def test_the_example_ends_bit_for_bit_the_same_however_often_it_is_killed(tmp_path):
    whole = tmp_path / "whole"
    run_together((run_example, whole))
    log = read_log(whole)
    logged_steps = [int(line.split()[1]) for line in log.splitlines() if "loss" in line]
    assert logged_steps == list(range(2, 321, 2))
    final_accuracy = float(log.split()[-1])
    assert final_accuracy > 0.9

    killed = tmp_path / "killed"
    rng = random.Random(0)
    log_sizes = sorted(rng.sample(range(len(log) * 9 // 10), 8))
    was_killed = [
        run_example_and_kill(killed, after_log_size=size, delay=rng.uniform(0, 0.02))
        for size in log_sizes
    ]
    assert was_killed.count(True) >= 4

    run_together((run_example, killed))
    assert read_log(killed) == log
    torch.testing.assert_close(saved_weights(killed), saved_weights(whole), rtol=0, atol=0)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun_two_processes(*script):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        f"--master_port={free_port()}",
        "--master_addr=127.0.0.1",
        "--local_addr=127.0.0.1",
        *script,
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK}
    with subprocess.Popen(command, env=environment) as launcher:
        try:
            assert launcher.wait(TIMEOUT) == 0
        finally:
            launcher.terminate()  # unlike a kill, it passes this on to its workers


def test_the_example_starts_under_torchrun_and_ends_alone(tmp_path):
    options = ["--epochs", "2", "--dropout", "0"]
    moved = tmp_path / "moved"
    alone = tmp_path / "alone"
    torchrun_two_processes(EXAMPLE, moved, *options, "--pause-after", "40")
    assert read_log(moved).splitlines()[-1].startswith("step 40 ")

    run_together((run_example, moved, *options), (run_example, alone, *options))
    torch.testing.assert_close(saved_weights(moved), saved_weights(alone), rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder in which two processes have saved each of their runs."""
    folder = tmp_path_factory.mktemp("gloo")
    train(folder, "begun on one", stop_at=5)
    jobs = [{"name": name, "data": data} for name, data in DATASETS.items()]
    jobs += [
        {"name": "begun on two", "stop_at": 5},
        {"name": "ended on two", "load": "begun on one"},
        {"name": "dropout", "dropout": 0.5},
        {"name": "dropout begun", "dropout": 0.5, "stop_at": 5},
        {"name": "dropout ended", "dropout": 0.5, "load": "dropout begun"},
    ]
    world_size = 2
    run_together(
        *[(run_as_rank, rank, world_size, folder, jobs, CHECKS) for rank in range(world_size)]
    )
    return folder


def assert_same_training(first_path, second_path, **tolerance):
    first = torch.load(first_path, weights_only=True)
    second = torch.load(second_path, weights_only=True)
    torch.testing.assert_close(first["model"], second["model"], **tolerance)
    torch.testing.assert_close(first["log"], second["log"], **tolerance)


@pytest.mark.parametrize("name", DATASETS)
def test_two_processes_match_one_with_the_same_global_batch(folder, name):
    train(folder, "alone", data=DATASETS[name])
    assert_same_training(folder / name, folder / "alone")


def test_a_run_moves_between_two_processes_and_one(folder):
    train(folder, "alone")
    train(folder, "ended on one", load="begun on two")
    assert_same_training(folder / "ended on one", folder / "alone")
    assert_same_training(folder / "ended on two", folder / "alone")


def test_each_rank_gets_its_own_random_state_back(folder):
    assert_same_training(folder / "dropout", folder / "dropout ended", rtol=0, atol=0)


@pytest.fixture(scope="module")
def results(folder):
    """For each rank, the result of each of the CHECKS."""
    return [torch.load(folder / f"results {rank}", weights_only=True) for rank in range(2)]


def test_an_interrupted_stream_reads_what_an_unbroken_one_reads(results):
    alone = train_on_stream()
    for rank, result in enumerate(results):
        assert result["interrupted stream"] == result["stream"]
        assert result["stream"]["ids"] == alone["ids"][rank::2]
        assert result["stream"]["weights"] == pytest.approx(alone["weights"])


def test_a_stream_that_is_a_shard_is_refused(results):
    assert all("differs between ranks" in result["sharded stream"] for result in results)


@pytest.mark.parametrize("sync", ["none", "bypassed"])
def test_replicas_that_do_not_sync_draw_one_warning(results, sync):
    (warning,) = results[0][sync]["warnings"]
    assert "different weights" in warning


@pytest.mark.parametrize("sync", ["ddp", "static graph", "by hand", "fsdp2"])
def test_replicas_that_sync_train_alike_with_no_warning(results, sync):
    assert results[0][sync]["warnings"] == []
    assert results[0][sync]["weights"] == pytest.approx(results[1]["ddp"]["weights"])


def test_plan_lr_under_accelerate_is_followed_or_refused(results):
    result = results[0]["accelerate"]
    assert "called 2 times" in result["prepared"]
    assert result["left out"] == [1 - step / 16 for step in range(16)]
    assert "regroups the batches" in result["loader"]

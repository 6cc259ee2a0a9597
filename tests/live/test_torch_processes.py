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

from tests.live.torch_processes import EXAMPLE, example, in_world, train

PATIENCE = 300  # seconds after which a child counts as hung
DATA = {
    "padded": {"samples": 45},
    "one rank is all padding": {"samples": 37, "data": {"last_batch": "fill"}},
    "carried": {"samples": 44, "data": {"leftover": "carry"}},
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


def finish(*processes):
    for process in processes:
        process.join(PATIENCE)
        assert process.exitcode == 0


def results(folder):
    return torch.load(folder / "checkpoint.pt", weights_only=True)["model"], (
        folder / "log.txt"
    ).read_text()


def test_the_example_ends_bit_for_bit_the_same_however_often_it_is_killed(tmp_path):
    whole, killed, chance = tmp_path / "whole", tmp_path / "killed", random.Random(0)
    with child(example, whole) as process:
        finish(process)
    weights, log = results(whole)
    assert [int(line.split()[1]) for line in log.splitlines() if "loss" in line] == list(
        range(2, 321, 2)
    )
    assert float(log.split()[-1]) > 0.9  # it learnt

    kills, journal = 0, killed / "log.txt"
    for size in sorted(chance.sample(range(len(log) * 9 // 10), 8)):
        with child(example, killed) as process:
            deadline = time.monotonic() + PATIENCE
            while process.is_alive() and not (journal.exists() and journal.stat().st_size > size):
                assert time.monotonic() < deadline
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.02))
        kills += process.exitcode == -signal.SIGKILL
    with child(example, killed) as process:
        finish(process)
    assert kills >= 4
    assert results(killed)[1] == log
    torch.testing.assert_close(results(killed)[0], weights, rtol=0, atol=0)


def test_the_example_starts_under_torchrun_and_ends_alone(tmp_path):
    options = ["--epochs", "2", "--dropout", "0"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        f"--master_port={port}",
    ]
    loopback = ["--master_addr=127.0.0.1", "--local_addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [*torchrun, *loopback, EXAMPLE, tmp_path / "two", *options, "--pause-after", "40"]
    with subprocess.Popen(command, env=environment) as launcher:
        try:
            assert launcher.wait(PATIENCE) == 0
        finally:
            launcher.terminate()  # which, unlike a kill, it passes on to its workers
    assert results(tmp_path / "two")[1].splitlines()[-1].startswith("step 40 ")
    with child(example, tmp_path / "two", *options) as rest, child(
        example, tmp_path / "one", *options
    ) as alone:
        finish(rest, alone)
    torch.testing.assert_close(
        results(tmp_path / "two")[0], results(tmp_path / "one")[0], rtol=0, atol=1e-4
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where two processes have saved each of their runs."""
    folder = tmp_path_factory.mktemp("gloo")
    train(folder, "begun on one", stop_at=5)
    jobs = [{"name": name, **options} for name, options in DATA.items()] + [
        {"name": "begun on two", "stop_at": 5},
        {"name": "ended on two", "load": "begun on one"},
        {"name": "dropout", "dropout": 0.5},
        {"name": "dropout begun", "dropout": 0.5, "stop_at": 5},
        {"name": "dropout ended", "dropout": 0.5, "load": "dropout begun"},
    ]
    with child(in_world, 0, 2, folder, jobs) as first, child(
        in_world, 1, 2, folder, jobs
    ) as second:
        finish(first, second)
    return folder


def assert_same(folder, *names, **tolerance):
    first, second = (torch.load(folder / name, weights_only=True) for name in names)
    for key in ("model", "log"):
        torch.testing.assert_close(first[key], second[key], **tolerance)


@pytest.mark.parametrize("name", DATA)
def test_two_processes_match_one_with_the_same_global_batch(folder, name):
    train(folder, "alone", **DATA[name])
    assert_same(folder, name, "alone")


def test_a_run_moves_between_two_processes_and_one(folder):
    train(folder, "alone")
    train(folder, "ended on one", load="begun on two")
    assert_same(folder, "ended on one", "alone")
    assert_same(folder, "ended on two", "alone")


def test_each_rank_gets_its_own_random_state_back(folder):
    assert_same(folder, "dropout", "dropout ended", rtol=0, atol=0)

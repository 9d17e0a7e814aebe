"""The programs of the fault test, and the process that forks them.

A round starts a dozen processes. Forking them with their imports done makes it ten times cheaper.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress

import numpy as np

import fluxline
from fluxline import cli
from fluxline.errors import StorageError

NOISE = np.random.default_rng(0).integers(0, 2**32, 1_300_000, dtype="u4")


def values(seed, launch, step, rank):
    """One rank's row of a step. It differs between launches, so that a mixed step shows."""
    chance = random.Random(f"{seed} {step}")
    length = chance.choices([1, 500, 40_000, 600_000, 1_200_000], [8, 12, 4, 2, 1])[0]
    row = NOISE[step : step + length] + np.uint32(1000 * launch + rank)
    return row if chance.random() < 0.7 else row % 16


def check(step, seed, ranks):
    launch = int(step.launch.removeprefix("launch"))
    expected = [values(seed, launch, step.number, rank) for rank in range(ranks)]
    assert np.array_equal(step["a"][...], expected), f"step {step.number} is wrong"
    assert step["mark"][...].tolist() == [[launch, step.number]] * ranks
    assert step.time == step.number / 2
    return launch


def report(*words):
    os.write(1, f"said {json.dumps(words)}\n".encode())


def write(target, seed, launch, rank, ranks, steps, options):
    chance = random.Random(f"{seed} {launch} {rank}")
    out = fluxline.Writer(target, rank=rank, ranks=ranks, launch=f"launch{launch}", **options)
    for step in range(*steps):
        row = values(seed, launch, step, rank)
        out.put("a", row[None], shape=(ranks, len(row)), start=(rank, 0))
        out.put("mark", np.array([[launch, step]]), shape=(ranks, 2), start=(rank, 0))
        out.end_step(time=step / 2, step=step)
        if chance.random() < 0.25:
            with suppress(StorageError):
                out.flush()
                report("flushed", launch, rank, step)
        time.sleep(chance.uniform(0, 0.06))
    while True:
        # With neither a link nor a disk, the writer keeps its steps and asks to be closed again.
        with suppress(StorageError):
            out.close(timeout=chance.choice([None, 0, 0.2]))
            return report("flushed", launch, rank, steps[1] - 1)


def follow(target, seed, ranks, start):
    report("began", start)
    for step in fluxline.follow(target, start):
        report("saw", check(step, seed, ranks), step.number)


def command(*arguments):
    sys.argv = ["fluxline", *arguments]
    cli.main()


def _act(role, arguments, environment, output):
    status = 1
    try:
        os.close(0)
        os.open(os.devnull, os.O_RDONLY)
        for stream in (1, 2):
            os.dup2(os.open(output, os.O_WRONLY), stream)
        os.environ.clear()
        os.environ.update(environment)
        {"write": write, "follow": follow, "command": command}[role](*arguments)
        status = 0
    except SystemExit as leaving:
        status = leaving.code or 0
        if isinstance(status, str):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def _serve():
    living = set()
    for line in sys.stdin:
        order = json.loads(line)
        if isinstance(order, int):
            ended, status = os.waitpid(order, os.WNOHANG)
            living.discard(ended)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        else:
            answer = os.fork() or _act(*order)
            living.add(answer)
        print(json.dumps(answer), flush=True)
    for process in living:
        os.kill(process, signal.SIGKILL)


class Nursery:
    """Starts actors. They end with it, even if the test is killed."""

    def __init__(self):
        self.process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )

    def ask(self, order):
        print(json.dumps(order, default=str), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def close(self):
        self.process.communicate()


class Actor:
    def __init__(self, nursery, output, role, *arguments):
        self.nursery, self.status = nursery, None
        self.pid = nursery.ask([role, arguments, dict(os.environ), output])

    def ended(self):
        if self.status is None:
            self.status = self.nursery.ask(self.pid)
        return self.status is not None

    def signal(self, number):
        # Until it is reaped, its id is not given to another process.
        if self.status is None:
            os.kill(self.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        while not self.ended():
            time.sleep(0.002)


if __name__ == "__main__":
    _serve()

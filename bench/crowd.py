"""256 writers and 100 followers on one hub, with and without one follower frozen."""

import argparse
import os
import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

import fluxline
from harness import hub, peak_memory, read_line, running, scratch, settle, verdict

WRITERS, FOLLOWERS, STEPS, STEP = 256, 100, 10, 1_000_000


def write(url: str, number: int) -> None:
    data = np.full(STEP, number, np.uint8)
    with fluxline.Writer(f"{url}/{number}") as out:
        for _ in range(STEPS):
            out.put("x", data)
            out.end_step()
    assert out.stats.steps_waiting == 0


def follow(url: str, number: int) -> None:
    seen = [step["x"][...].min() for step in fluxline.follow(f"{url}/{number}", timeout=120)]
    assert seen == [number] * STEPS


def crowd(url: str, frozen: bool) -> float:
    """Returns the seconds until every writer and every running follower has finished."""
    with ExitStack() as stack:
        if frozen:
            # Caught in the middle of a large reply, where it holds the most.
            with fluxline.Writer(f"{url}/large") as out:
                out.put("x", np.zeros(200_000_000, np.uint8))
                out.end_step()
            victim = stack.enter_context(running([sys.executable, __file__, f"{url}/large"]))
            read_line(victim)
            time.sleep(0.05)
            os.kill(victim.pid, signal.SIGSTOP)
            stack.callback(os.kill, victim.pid, signal.SIGCONT)
        begun = time.monotonic()
        with ThreadPoolExecutor(WRITERS + FOLLOWERS) as threads:
            tasks = [threads.submit(follow, url, number) for number in range(FOLLOWERS - frozen)]
            tasks += [threads.submit(write, url, number) for number in range(WRITERS)]
            for task in tasks:
                task.result()
        return time.monotonic() - begun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("follow", nargs="?", help=argparse.SUPPRESS)
    if target := parser.parse_args().follow:
        for step in fluxline.follow(target):
            print(flush=True)
            while True:
                step["x"][...]
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 15), most))
    with scratch() as folder, hub(folder) as (url, process):
        seconds: list[float] = []
        for frozen in (False, True):
            settle()
            seconds.append(crowd(f"{url}/{len(seconds)}", frozen))
        memory = peak_memory(process)
    print(
        f"{WRITERS} writers of {STEPS} x {STEP / 1e6:g} MB and {FOLLOWERS} followers: all complete "
        f"in {seconds[0]:.1f} s, and in {seconds[1]:.1f} s with one frozen; the hub's peak memory "
        f"is {memory:.0f} MB, target 1,000 MB {verdict(memory < 1000)}"
    )


if __name__ == "__main__":
    main()

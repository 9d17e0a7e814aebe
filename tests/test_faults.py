"""Seeded rounds of random faults among real processes.

FAULT_ROUNDS is the number of rounds and FAULT_SEED the seed of the first. A seed fixes the data
and the faults; how they interleave with the processes is up to the machine.
"""

import glob
import json
import os
import random
import resource
import shutil
import signal
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

import pytest

import fluxline
from actors import Actor, Nursery, check
from frames import tear
from processes import wait_for
from proxy import Proxy

FIRST_SEED = int(os.environ.get("FAULT_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("FAULT_ROUNDS", 6)))
STEPS = 30
PATIENCE = 90

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")


class Round:
    def __init__(self, seed, folder, nursery, cleanup):
        self.seed, self.folder, self.nursery, self.cleanup = seed, folder, nursery, cleanup
        self.chance = chance = random.Random(seed)
        self.ranks = chance.choice([1, 1, 2])
        self.options = {
            "buffer": chance.choice(["1MB", "8MB", "512MB"]),
            "connections": chance.choice([1, 32]),
        }
        self.servers = ["hub", "relay"] if chance.random() < 0.4 else ["hub"]
        self.agents = ["agent"] * (seed % 3 == 2)
        self.writers = [f"rank{rank}" for rank in range(self.ranks)]
        self.actors, self.ports, self.proxies = {}, {}, {}
        self.first_steps, self.said, self.log = [], [], []
        self.begun = time.monotonic()
        self.finishes = True
        # A socket's path must be short.
        self.sockets = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.listen()
        cleanup.callback(lambda: [actor.kill() for actor in self.actors.values()])

    def listen(self):
        """Output comes through a pipe, which a limit on file size leaves alone."""
        self.output = self.folder / "output"
        os.mkfifo(self.output)
        self.pipe = os.open(self.output, os.O_RDWR)
        self.heard = threading.Semaphore(0)

        def read():
            with open(self.pipe, errors="replace") as lines:
                while not (line := lines.readline()).endswith("the end\n"):
                    if line.endswith("are you there\n"):
                        self.heard.release()
                    elif "said [" in line:
                        self.said.append(json.loads(line.rpartition("said ")[2]))
                    self.note(line.rstrip())

        threading.Thread(target=read, daemon=True).start()
        self.cleanup.callback(os.write, self.pipe, b"the end\n")

    def reports(self, *kinds):
        os.write(self.pipe, b"are you there\n")
        assert self.heard.acquire(timeout=PATIENCE)
        return [words for words in self.said if words[0] in kinds]

    def note(self, text):
        if text != "are you there":
            self.log.append(f"{time.monotonic() - self.begun:6.2f} {text}")

    def start(self, name, role, *arguments):
        self.actors[name] = Actor(self.nursery, self.output, role, *arguments)

    def finish(self, name):
        self.note(f"WAIT for {name}")
        wait_for(self.actors[name].ended, PATIENCE)
        assert self.actors[name].status == 0, f"{name} failed"

    def run(self, *arguments):
        self.start(arguments[0], "command", *arguments)
        self.finish(arguments[0])

    def start_server(self, name):
        if name not in self.ports:
            # Bound but not listening: connections are refused, and nobody else gets the port.
            holder = self.cleanup.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self.ports[name] = holder.getsockname()[1]
            self.proxies[name] = self.cleanup.enter_context(Proxy(self.ports[name]))
        how = ["serve"] if name == "hub" else ["relay", "--to", self.proxies["hub"].url]
        where = ["--listen", f"127.0.0.1:{self.ports[name]}", "--invite", self.invite(name)]
        onward = ["--to-invite", self.invite("hub")] * (name == "relay")
        self.start(name, "command", *how, self.folder / name, *where, *onward)

    def invite(self, name):
        return self.folder / f"{name}.invite"

    def flushed(self, launch):
        """The step after the last that every rank of a launch has flushed."""
        ends = [self.first_steps[launch]] * self.ranks
        for _, its_launch, rank, step in self.reports("flushed"):
            if its_launch == launch:
                ends[rank] = step + 1
        return min(ends)

    def start_launch(self):
        """Like a job that restarts from a checkpoint, at or before the last flush."""
        launch = len(self.first_steps)
        first = max(0, self.flushed(launch - 1) - self.chance.choice([0, 0, 3])) if launch else 0
        self.first_steps.append(first := min(first, STEPS - 1))
        self.note(f"LAUNCH {launch} from step {first}")
        target = f"{self.proxies[self.servers[-1]].url}/run"
        for rank, name in enumerate(self.writers):
            shape = (self.seed, launch, rank, self.ranks, (first, STEPS))
            self.start(name, "write", target, *shape, self.options)

    def start_agent(self):
        self.options["agent"] = path = self.sockets / "agent"
        self.start("agent", "command", "agent", path, "--core", min(os.sched_getaffinity(0)))

    def start_follower(self):
        seen = self.reports("saw")
        start = seen[-1][2] + 1 if seen else 0
        target = f"{self.proxies['hub'].url}/run"
        self.start("follower", "follow", target, self.seed, self.ranks, start)

    def kill(self, victim):
        names = self.writers if victim in self.writers else [victim]
        for name in names:
            self.actors[name].kill()
            assert self.actors[name].status in (0, -signal.SIGKILL), f"{name} failed"
        if victim == "follower":
            return self.start_follower
        if victim == "agent":
            return self.start_agent
        if self.chance.random() < 0.6:
            self.note(f"TEAR the files of {victim}")
            folder = self.folder / ("spool" if victim in self.writers else victim)
            for path in sorted([*folder.rglob("*.spool"), *folder.rglob("*.roster")]):
                if not path.parent.name.startswith("agent."):
                    tear(path, random.Random(self.seed))
        if victim in self.servers:
            return lambda: self.start_server(victim)
        # Sometimes the job is never started again, and only `drain` can deliver its steps.
        self.finishes = self.chance.random() < 0.75
        return self.start_launch if self.finishes else lambda: None

    def stop(self, victim):
        actor = self.actors[victim]
        actor.signal(signal.SIGSTOP)
        return lambda: actor.signal(signal.SIGCONT)

    def fill_disk(self, victim):
        actor, unlimited = self.actors[victim], resource.RLIM_INFINITY

        def limit(size):
            if actor.status is None:
                with suppress(ProcessLookupError):
                    resource.prlimit(actor.pid, resource.RLIMIT_FSIZE, (size, unlimited))

        if victim in self.servers:
            # A server that cannot write as it starts says so and exits.
            wait_for(lambda: self.is_listening(victim), PATIENCE)
        limit(self.chance.choice([0, 100, 5000, 300_000, 3_000_000]))
        return lambda: limit(unlimited)

    def is_listening(self, name):
        assert not self.actors[name].ended(), f"{name} failed"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.ports[name])) == 0

    def cut(self, link):
        proxy = self.proxies[link.removeprefix("link to ")]
        proxy.down = True
        proxy.cut()
        return proxy.heal

    def flip(self, link):
        proxy = self.proxies[link.removeprefix("link to ")]
        for _ in range(self.chance.randint(1, 3)):
            proxy.flip(self.chance.choice(["up", "down"]), self.chance.random())
        return proxy.heal

    def suffer(self):
        """Faults overlap, but each victim has one at a time."""
        chance, links = self.chance, [f"link to {name}" for name in self.servers]
        stores = [*self.servers, chance.choice(self.writers)]
        choices = [(self.kill, victim) for victim in [*stores, *stores, "follower"]]
        choices += [(fault, name) for name in self.agents * 2 for fault in (self.kill, self.stop)]
        choices += [(self.stop, victim) for victim in [*stores, "follower"]]
        choices += [(self.fill_disk, victim) for victim in stores]
        choices += [(fault, link) for fault in (self.cut, self.flip) for link in links]
        events, busy, now = [], {}, 0
        for number in range(chance.randint(3, 8)):
            now += chance.uniform(0, 0.35)
            fault, victim = chance.choice(choices)
            # Now and then long enough for every timeout to pass.
            length = chance.uniform(5, 12) if chance.random() < 0.015 else chance.uniform(0, 0.8)
            if busy.get(victim, 0) < now:
                busy[victim] = now + length
                events += [(now, number, fault, victim), (now + length, number, None, victim)]
        begun, cures = time.monotonic(), {}
        for moment, number, fault, victim in sorted(events):
            time.sleep(max(0, begun + moment - time.monotonic()))
            self.note(f"{fault.__name__.upper() if fault else 'HEAL'} {victim}")
            if fault:
                cures[number] = fault(victim)
            else:
                cures.pop(number)()

    def play(self):
        for name in self.servers:
            self.start_server(name)
            wait_for(lambda name=name: self.invite(name).exists() and self.is_listening(name))
        for _ in self.agents:
            self.start_agent()
        self.start_follower()
        self.start_launch()
        # Most rounds begin in mid-stream, however slowly a busy machine starts them.
        if self.seed % 4:
            wait_for(lambda: self.reports("saw"), PATIENCE)
        self.suffer()
        for name in self.writers if self.finishes else []:
            self.finish(name)
        for name in self.agents:
            self.actors[name].signal(signal.SIGTERM)
            wait_for(self.actors[name].ended, PATIENCE)
        self.run("drain", "--wait")
        assert not list(self.folder.glob("spool/*/*")), "the spool is not empty"
        self.note("WAIT for the relay to forward everything")
        # Unlike pathlib's, this glob bears folders that vanish.
        wait_for(lambda: not glob.glob("relay/to-*/*/*.spool", root_dir=self.folder), PATIENCE)
        self.check_follower()
        for name in reversed(self.servers):
            wait_for(lambda name=name: self.is_listening(name), PATIENCE)
        self.check_steps(f"{self.proxies['hub'].url}/run")
        for name in reversed(self.servers):
            self.actors[name].signal(signal.SIGTERM)
            self.finish(name)
        self.check_steps(self.folder / "hub/run")
        if any(self.promised()):
            self.run("verify", self.folder / "hub")
        assert not any("panicked" in line for line in self.log)

    def promised(self):
        """For each launch, the steps that must be stored."""
        return [range(first, self.flushed(n)) for n, first in enumerate(self.first_steps)]

    def check_steps(self, target):
        promised = self.promised()
        if not any(promised):
            return
        for launch, steps in enumerate(promised):
            if steps:
                run = fluxline.open(target, launch=f"launch{launch}")
                assert run.steps.tolist()[: len(steps)] == list(steps), f"launch {launch}"
                assert all(a < b for a, b in pairwise(run.steps))
                assert all(check(run.step(n), self.seed, self.ranks) == launch for n in run.steps)
        run = fluxline.open(target)
        # A job that was killed may have delivered a step that overtook one it never flushed.
        unbroken = len(run.steps) if self.finishes else self.flushed(len(promised) - 1)
        assert run.steps.tolist()[:unbroken] == list(range(unbroken))
        if self.finishes:
            assert (run.state, len(run.steps)) == ("closed", STEPS)
        launches = [int(run.step(n).launch.removeprefix("launch")) for n in run.steps]
        assert launches == sorted(launches)

    def check_follower(self):
        follower = self.actors["follower"]
        if self.finishes:
            self.finish("follower")
        elif last := self.promised()[-1]:
            self.note("WAIT for the follower to catch up")
            wait_for(
                lambda: follower.ended() or any(s[2] >= last[-1] for s in self.reports("saw")),
                PATIENCE,
            )
        follower.kill()
        assert follower.status in (0, -signal.SIGKILL), "the follower failed"
        expected = newest = 0
        for kind, *words in self.reports("began", "saw"):
            if kind == "began":
                expected, newest = words[0], 0
                continue
            launch, step = words
            went_back = launch > newest and self.first_steps[launch] <= step < expected
            assert launch >= newest and (step == expected or went_back), (
                f"the follower saw step {step} of launch {launch} in place of step {expected}"
            )
            expected, newest = step + 1, launch
        assert expected == STEPS or not self.finishes, "the follower ended early"


@pytest.fixture(scope="module")
def nursery():
    started = Nursery()
    yield started
    started.close()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_flushed_step_is_lost_doubled_or_wrong(seed, nursery, tmp_path, monkeypatch):
    with ExitStack() as cleanup:
        game = Round(seed, tmp_path, nursery, cleanup)
        invites = [str(game.invite(name)) for name in game.servers]
        monkeypatch.setenv("FLUXLINE_INVITE", os.pathsep.join(invites))
        try:
            game.play()
        finally:
            print(f"{game.ranks} ranks, {game.options}, {game.servers}", *game.log, sep="\n")
    shutil.rmtree(tmp_path)

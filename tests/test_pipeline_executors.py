"""The same results from threads, processes, MPI and Dask, and through kills."""

import csv
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fluxline
from fluxline.analysis import FunctionError, Pipeline, worker
from fluxline.spectral import cross_spectra
from processes import FLUXLINE, wait_for
from shots import analysed, assert_same_results, read_with_stock_tools, refusal, write_signal

DATA = np.random.default_rng(0).standard_normal((6, 12 * 256)).astype("f4")
PIPELINE = """
source = "source"
results = "results"
nfft = 64
analyses = ["power", "coherence", "phase", "correlation", "phase_locking", "maps", "statistics"]
functions = ["mine.py:top"]
reference = 2
store = "frequencies"
bands.low = [0, 200]
"""
FUNCTIONS = """
import os, pathlib, signal, time
HERE = pathlib.Path(__file__).parent

def top(chunk):
    with open(HERE / "calls", "a") as calls:
        print(chunk.step, file=calls)
    while (HERE / "hold").exists():
        time.sleep(0.02)
    if chunk.step == 7 and (HERE / "kill").exists():
        (HERE / "kill").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    if chunk.step == 7 and (HERE / "raise").exists():
        raise OSError("no model")
    return chunk.values.max()
"""


@pytest.fixture
def file(tmp_path):
    write_signal(tmp_path / "source", DATA, 256)
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    (tmp_path / "pipeline.toml").write_text(PIPELINE)
    return tmp_path / "pipeline.toml"


@pytest.fixture
def expected(file):
    Pipeline.from_toml(file, results=file.with_name("expected")).run()
    file.with_name("calls").unlink()
    return fluxline.open(file.with_name("expected"))


def results_of(file):
    return fluxline.open(file.with_name("results"))


def calls(file):
    return [int(line) for line in file.with_name("calls").read_text().split()]


def test_processes_through_a_hub(file, expected, hub):
    write_signal(f"{hub.url}/source", DATA, 256)
    runs = {"source": f"{hub.url}/source", "results": f"{hub.url}/results"}
    Pipeline.from_toml(file, **runs, executor={"kind": "processes", "workers": 2}).run()
    assert_same_results(fluxline.open(runs["results"]), expected)


def test_mpi(file, expected):
    pytest.importorskip("mpi4py")
    if not (mpiexec := Path(sys.executable).with_name("mpiexec")).exists():
        pytest.skip("mpiexec, from the package mpich, is absent")
    timeline = file.with_name("timeline.csv")
    analyze = [FLUXLINE, "analyze", file, "--executor", "mpi", "--timeline", timeline]
    done = subprocess.run(
        [mpiexec, "-n", "3", *analyze], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote") == 1
    run = results_of(file)
    assert_same_results(run, expected)
    with timeline.open() as table:
        assert len({row["worker"] for row in csv.DictReader(table)}) == 2
    stock = read_with_stock_tools(file.with_name("results") / run.launch)
    np.testing.assert_array_equal(stock.coherence, expected["coherence"][...])


def test_lost_dask_worker_costs_no_chunk(file, expected, cli):
    pytest.importorskip("distributed")
    file.with_name("kill").touch()
    cli("analyze", file, "--executor", "dask", "--workers", "2")
    assert calls(file).count(7) == 2
    assert_same_results(results_of(file), expected)


def test_mpi_that_does_not_span_the_tasks_is_refused(file, cli, monkeypatch):
    pytest.importorskip("mpi4py")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "33")
    assert "mpi4py sees only this one" in refusal(cli, "analyze", file, "--executor", "mpi")


OWN_CLUSTER = """
import asyncio, http.client
from distributed import Security
from distributed.comm import connect
from fluxline.analysis.executors import open_pool
from fluxline.analysis.settings import Execution

async def greet(address, security):
    await (await connect(address, timeout=2, **security.get_connection_args("client"))).close()

with open_pool(Execution(kind="dask", workers=1), None) as pool:
    client = pool.executor._client
    scheduler = client.scheduler_info()
    (worker,) = scheduler["workers"].values()
    # It trusts the cluster, but has a key of its own.
    stranger = Security.temporary()
    stranger.tls_ca_file = client.security.tls_ca_file
    for address in scheduler["address"], worker["nanny"], *scheduler["workers"]:
        asyncio.run(greet(address, client.security))
        try:
            asyncio.run(greet(address, stranger))
        except OSError:
            print(address[:16], "refused")
    for node, page in (scheduler, "/json/identity.json"), (worker, "/health"):
        pages = http.client.HTTPConnection("127.0.0.1", node["services"]["dashboard"])
        pages.request("GET", page)
        print(pages.getresponse().status)
"""


def test_own_dask_cluster_admits_nobody_else():
    pytest.importorskip("distributed")
    said = subprocess.check_output([sys.executable, "-c", OWN_CLUSTER], text=True, timeout=200)
    assert said.splitlines() == ["tls://127.0.0.1: refused"] * 3 + ["404"] * 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_worker_processes_end_with_the_command(file, ending):
    file.with_name("hold").touch()
    command = [FLUXLINE, "analyze", file, "--executor", "processes", "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            wait_for(file.with_name("calls").exists)
            # A terminal's Ctrl-C goes to the whole group.
            (os.killpg if ending == signal.SIGINT else os.kill)(process.pid, ending)
            # The workers share this pipe, so it ends only when they all have.
            said = process.communicate(timeout=60)[1]
        finally:
            file.with_name("hold").unlink()
            process.kill()
    assert "Traceback" not in said
    assert ending == signal.SIGKILL or said.endswith("goes on from here.\n")


def test_killed_analysis_resumes(file, expected, cli):
    file.with_name("kill").touch()
    assert cli("analyze", file, "--workers", "1", check=False).returncode == -signal.SIGKILL
    interrupted = results_of(file)
    assert interrupted.state == "open" and 0 < len(interrupted.steps) <= 7
    file.with_name("calls").unlink()
    assert Pipeline.from_toml(file).run().resumed_steps == len(interrupted.steps)
    assert sorted(calls(file)) == sorted(set(range(12)) - set(interrupted.steps))
    assert_same_results(results_of(file), expected)
    assert len(results_of(file).launches) == 1


@pytest.mark.parametrize("change", ["nothing", "setting", "function", "source", "fresh"])
def test_only_the_same_work_is_resumed(file, change):
    file.with_name("raise").touch()
    with pytest.raises(FunctionError, match=r"top failed on chunk 7, .*no model .*mine\.py, line"):
        Pipeline.from_toml(file).run()
    file.with_name("raise").unlink()
    if change == "function":
        file.with_name("mine.py").write_text(FUNCTIONS.replace("max()", "min()"))
    if change == "source":
        write_signal(file.with_name("source"), 2 * DATA, 256)
    done = Pipeline.from_toml(file, nfft=32 if change == "setting" else 64).run(
        fresh=change == "fresh"
    )
    assert (done.resumed_steps > 0) == (change == "nothing")
    assert results_of(file).steps.tolist() == list(range(12))


def test_tasks_are_few_and_small_and_hold_no_samples(tmp_path):
    class Watched(ThreadPoolExecutor):
        most_in_flight = most_bytes = 0
        lock, futures = threading.Lock(), ()

        def submit(self, task, *arguments):
            def weighed():
                result = task(*arguments)
                with self.lock:
                    self.most_bytes = max(self.most_bytes, len(pickle.dumps((arguments, result))))
                return result

            self.futures = [super().submit(weighed), *(f for f in self.futures if not f.done())]
            self.most_in_flight = max(self.most_in_flight, len(self.futures))
            return self.futures[0]

    write_signal(tmp_path / "source", np.tile(DATA, (4, 20)), 2048)
    pipeline = Pipeline(
        source=tmp_path / "source", results=tmp_path / "out", executor={"workers": 2}
    )
    with Watched(1) as executor:
        assert pipeline.run(executor).steps == 30
    assert executor.most_in_flight <= 4 and executor.most_bytes < 20_000


@pytest.mark.parametrize(("steps", "expected"), [(1, 6), (3, 2), (12, 1)])
def test_few_chunks_share_out_the_idle_cores(tmp_path, monkeypatch, steps, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    given, spectra = set(), worker.Spectra
    monkeypatch.setattr(worker, "Spectra", lambda recipe, n: given.add(n) or spectra(recipe, n))
    write_signal(tmp_path / "source", DATA, DATA.shape[1] // steps)
    assert len(analysed(tmp_path / "source", nfft=64).steps) == steps
    assert given == {expected}


def test_interrupt_does_not_wait_for_a_hub_that_is_away(file, hub):
    file.with_name("hold").touch()
    command = [FLUXLINE, "analyze", file, file.with_name("source"), f"{hub.url}/results"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(file.with_name("calls").exists)
            hub.kill()
            file.with_name("hold").unlink()
            process.terminate()
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert "goes on from here" in said and "Traceback" not in said
    assert fluxline.open(hub.root / "results").state == "open"


def test_large_steps_are_written_from_arrays_that_are_then_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_LENT_BYTES", 0)
    x = np.random.default_rng(1).standard_normal((32, 6 * 1024))
    write_signal(tmp_path / "source", x, 1024)
    run = analysed(tmp_path / "source", executor={"workers": 1})
    for step, chunk in enumerate(np.hsplit(x, 6)):
        np.testing.assert_array_equal(run["phase"][step], cross_spectra(chunk, 1e3).phase)

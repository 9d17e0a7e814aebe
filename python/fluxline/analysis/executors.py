"""Starts the executor that a pipeline names. Each is a `concurrent.futures.Executor`."""

import importlib
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, TypeVar

from fluxline.analysis.settings import Execution
from fluxline.errors import InvalidError, UnreachableError
from fluxline.typed import variable

_MOST_LOCAL_WORKERS = 16
_TASKS_PER_WORKER = 2
"""One runs while the next is on its way."""
_MPI_POLL_SECONDS = 0.01
_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
"""Where launchers say how many processes they have started."""
_RECOUNT_SECONDS = 2.0
_T = TypeVar("_T")


@dataclass(frozen=True)
class Pool:
    executor: Executor
    slots: Callable[[], int]
    """How many tasks may be in flight."""
    is_local: bool = False
    """Whether the workers share this machine's memory."""
    cores: int = 1
    """How many the kernel may use in all, if the tasks are too few to fill them."""


@contextmanager
def open_pool(settings: Execution, given: Executor | None) -> Iterator[Pool | None]:
    """Yields None on the worker ranks of an MPI job, once their work is over."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # One more than the cores, since each worker waits for the disk now and then.
    workers = settings.workers or min((cores or 1) // settings.threads, _MOST_LOCAL_WORKERS) + 1
    with ExitStack() as stack:
        if given is not None:
            yield Pool(given, lambda: _TASKS_PER_WORKER * workers)
        elif settings.kind == "mpi":
            yield _mpi(stack)
        elif settings.kind == "dask":
            yield _dask(settings, workers, stack)
        elif settings.kind == "processes":
            yield Pool(stack.enter_context(_processes(workers)), lambda: workers, is_local=True)
        else:
            threads = ThreadPoolExecutor(workers, "fluxline-analysis")
            try:
                yield Pool(threads, lambda: workers, True, min(workers, cores or 1))
            finally:
                # A worker may be waiting for a hub that is away, and the user is not.
                threads.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt))


@contextmanager
def _starting_workers() -> Iterator[None]:
    """Ctrl-C goes to a terminal's every process, but is for the coordinator alone to act on.
    Processes and threads that start in here inherit a mask that keeps it from them."""
    # It clears the mask as it starts.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Processes(ProcessPoolExecutor):
    def submit(self, task: Callable[..., _T], /, *args: Any, **keywords: Any) -> Future[_T]:
        with _starting_workers():
            return super().submit(task, *args, **keywords)


@contextmanager
def _processes(workers: int) -> Iterator[Executor]:
    """The workers end as soon as the coordinator is interrupted or killed."""
    context = multiprocessing.get_context("spawn")
    theirs, ours = context.Pipe(duplex=False)
    with theirs, ours, _Processes(workers, context, _end_with, (theirs,)) as executor:
        try:
            yield executor
        except KeyboardInterrupt:
            ours.close()
            raise


def _end_with(lifeline: Connection) -> None:
    def wait() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _extra(module: str) -> ModuleType:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError) as error:
        raise InvalidError(
            f"executor: Cannot load {module} ({error}). Install it: pip install {package}"
        ) from None


def _mpi(stack: ExitStack) -> Pool | None:
    """Rank 0 coordinates, and the others work. No process is spawned, which Slurm often forbids."""
    world, futures = _extra("mpi4py.MPI").COMM_WORLD, _extra("mpi4py.futures")
    if world.Get_size() == 1 and any(variable(name) not in ("", "1") for name in _TASK_COUNTS):
        raise InvalidError(
            "executor: Several tasks were started, but mpi4py sees only this one, so each would do "
            "all the work. Build mpi4py with the site's MPI, or give srun --mpi=pmi2 or pmix."
        )
    executor = stack.enter_context(futures.MPICommExecutor(world, backoff=_MPI_POLL_SECONDS))
    workers = max(1, world.Get_size() - 1)
    return None if executor is None else Pool(executor, lambda: _TASKS_PER_WORKER * workers)


def _private_cluster(workers: int, stack: ExitStack) -> Any:
    """Whoever Dask lets in can run code, and other users can reach loopback. So it takes only
    those who hold a key that is made for the occasion, and serves no page."""
    _extra("cryptography")
    no_pages = {f"distributed.{role}.http.routes": () for role in ("scheduler", "worker")}
    # Workers import from their folder, which by default lies in one that all users share.
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fluxline-dask-"))
    stack.enter_context(_extra("dask.config").set(no_pages | {"temporary-directory": folder}))
    with _starting_workers():
        cluster = _extra("distributed").LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            security=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        )
        return stack.enter_context(cluster)


def _dask(settings: Execution, workers: int, stack: ExitStack) -> Pool:
    distributed = _extra("distributed")
    scheduler, file = settings.address, settings.scheduler_file
    if is_local := not (scheduler or file):
        scheduler = _private_cluster(workers, stack)
    try:
        client = distributed.Client(scheduler, scheduler_file=file, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnreachableError(
            f"executor: Cannot reach Dask's scheduler: {error}. Check that it runs there."
        ) from None
    stack.enter_context(client)
    threads, counted = 0, -_RECOUNT_SECONDS

    def slots() -> int:
        """Workers come and go."""
        nonlocal threads, counted
        if time.monotonic() - counted >= _RECOUNT_SECONDS:
            threads, counted = sum(client.nthreads().values()), time.monotonic()
        return _TASKS_PER_WORKER * max(1, threads)

    return Pool(client.get_executor(pure=False), slots, is_local)

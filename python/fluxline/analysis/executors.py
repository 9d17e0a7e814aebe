"""Starts the executor that a pipeline names. Each is a `concurrent.futures.Executor`."""

import importlib
import logging
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType

from fluxline.analysis.settings import Execution
from fluxline.errors import InvalidError, UnreachableError

_MOST_LOCAL_WORKERS = 16
_TASKS_PER_WORKER = 2
"""One runs while the next is on its way."""
_MPI_POLL_SECONDS = 0.01
_RECOUNT_SECONDS = 2.0


@dataclass(frozen=True)
class Pool:
    executor: Executor
    slots: Callable[[], int]
    """How many tasks may be in flight."""
    is_local: bool = False
    """Whether the workers share this machine's memory."""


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
        else:
            executor: Executor = ThreadPoolExecutor(workers, "fluxline-analysis")
            if settings.kind == "processes":
                executor = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
            try:
                yield Pool(executor, lambda: workers, is_local=True)
            finally:
                # A worker may be waiting for a hub that is away, and the user is not.
                executor.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt))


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
    executor = stack.enter_context(futures.MPICommExecutor(world, backoff=_MPI_POLL_SECONDS))
    workers = max(1, world.Get_size() - 1)
    return None if executor is None else Pool(executor, lambda: _TASKS_PER_WORKER * workers)


def _dask(settings: Execution, workers: int, stack: ExitStack) -> Pool:
    distributed = _extra("distributed")
    scheduler, file = settings.address, settings.scheduler_file
    if is_local := not (scheduler or file):
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        )
        scheduler = stack.enter_context(cluster)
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

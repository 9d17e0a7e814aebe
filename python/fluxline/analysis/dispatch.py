"""Hands jobs to an executor as the source's steps come, with a bounded amount in flight."""

import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from fluxline.analysis.executors import Pool
from fluxline.analysis.worker import Assignment, Job, Report, run_task
from fluxline.errors import FluxlineError
from fluxline.reader import Step

_TASK_SECONDS = 1.0
"""Long enough to repay opening a writer and syncing, short enough to lose little to a kill."""
_MOST_TASK_SECONDS = 8.0
"""Across a long link, opening and closing cost more, and tasks grow to repay that."""
_WORK_PER_OVERHEAD = 4
_MOST_JOBS_IN_A_TASK = 512
_MOST_WAITING = 1024
"""Steps, or jobs, that the coordinator looks ahead. They hold no samples."""

_Arrival = Step | BaseException | None
"""None is the end of the source."""


class WorkerError(FluxlineError):
    """A task failed, or its worker was lost for good."""


class Dispatcher:
    """Everything happens on the caller's thread, but for the wait for the source."""

    def __init__(self, pool: Pool, heard: Callable[[Report], None]) -> None:
        self._pool, self._heard = pool, heard
        self._events: queue.SimpleQueue[_Arrival | Future[list[Report]]] = queue.SimpleQueue()
        self._arrivals: deque[_Arrival] = deque()
        self._room = threading.Semaphore(_MOST_WAITING)
        self._is_closed = False
        self._waiting: deque[tuple[Assignment, Job]] = deque()
        self._in_flight: dict[Future[list[Report]], list[Job]] = {}
        self._jobs_in_a_task = 2.0
        self.most_tasks = math.inf
        self.has_failed = False
        """Whether a task has, as opposed to the source."""

    def follow(self, steps: Iterator[Step]) -> Iterator[Step]:
        """Yields the steps, and keeps the workers busy while it waits for them."""
        threading.Thread(target=self._forward, args=[steps], daemon=True).start()
        while True:
            while not self._arrivals:
                self._turn()
            arrival = self._arrivals.popleft()
            if arrival is None:
                return
            if isinstance(arrival, BaseException):
                raise arrival
            self._room.release()
            yield arrival

    def add(self, assignment: Assignment, job: Job) -> None:
        """Call `drain` before a job of another assignment."""
        self._waiting.append((assignment, job))
        while len(self._waiting) > max(_MOST_WAITING, 16 * len(self._in_flight)):
            self._turn()

    def drain(self) -> None:
        """Returns when every job's step is on the target's disk."""
        while self._waiting or self._in_flight:
            self._turn()

    def close(self) -> None:
        self._is_closed = True
        self._room.release()
        for future in self._in_flight:
            future.cancel()

    def _forward(self, steps: Iterator[Step]) -> None:
        try:
            for step in steps:
                self._room.acquire()
                if self._is_closed:
                    return
                self._events.put(step)
            self._events.put(None)
        except BaseException as error:
            self._events.put(error)

    def _turn(self) -> None:
        """Waits for one event. Jobs go out only in a lull, so that a backlog makes long tasks."""
        self.has_failed = True
        if self._events.empty():
            self._submit()
        event = self._events.get()
        if isinstance(event, Future):
            self._collect(event)
        else:
            self._arrivals.append(event)
        self.has_failed = False

    def _submit(self) -> None:
        try:
            slots = min(self._pool.slots(), self.most_tasks) if self._waiting else 0
        except OSError as error:
            raise _worker_error([self._waiting[0][1]], error) from error
        while self._waiting and len(self._in_flight) < slots:
            # Tasks shrink towards the end, so that the workers finish together.
            share = len(self._waiting) / slots
            count = math.ceil(min(share, self._jobs_in_a_task, _MOST_JOBS_IN_A_TASK))
            assignment = self._waiting[0][0]
            jobs = [self._waiting.popleft()[1] for _ in range(count)]
            try:
                future = self._pool.executor.submit(run_task, assignment, jobs)
            except Exception as error:  # Each executor has errors of its own.
                raise _worker_error(jobs, error) from error
            self._in_flight[future] = jobs
            future.add_done_callback(self._events.put)

    def _collect(self, future: Future[list[Report]]) -> None:
        jobs = self._in_flight.pop(future)
        try:
            reports = future.result()
        except FluxlineError:
            raise
        except Exception as error:
            raise _worker_error(jobs, error) from error
        seconds = sum(stage.end - stage.start for report in reports for stage in report.stages)
        ends = *reports[0].stages[:2], reports[-1].stages[-1]
        overhead = sum(stage.end - stage.start for stage in ends)
        wanted = min(max(_WORK_PER_OVERHEAD * overhead, _TASK_SECONDS), _MOST_TASK_SECONDS)
        self._jobs_in_a_task = wanted * len(reports) / max(seconds - overhead, 1e-6)
        for report in reports:
            self._heard(report)


def _worker_error(jobs: list[Job], error: Exception) -> WorkerError:
    return WorkerError(
        f"The task for chunks {jobs[0].step} to {jobs[-1].step} failed: {type(error).__name__}: "
        f"{error}. The same command goes on from the chunks that are done."
    )

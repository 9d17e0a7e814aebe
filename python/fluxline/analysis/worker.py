"""What a worker does with a task: it reads its own chunks, analyses them and writes the results."""

import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fluxline.analysis.chunk import Chunk
from fluxline.analysis.cutting import Span
from fluxline.analysis.functions import FunctionError
from fluxline.analysis.preprocessing import denoised
from fluxline.analysis.reading import ChunkReader
from fluxline.analysis.recipe import Recipe, Setup
from fluxline.analysis.results import Form, Layout, blank
from fluxline.analysis.settings import Settings
from fluxline.analysis.spectra import Spectra
from fluxline.reporting import silent
from fluxline.writer import Writer

Variables = dict[str, tuple[NDArray[Any], Form]]

_BUFFER = 128 << 20
_LENT_BYTES = 32 << 20
"""A step this large is written from the kernel's own arrays: a copy costs more than the wait."""


@dataclass(frozen=True)
class Job:
    """One step of the results."""

    step: int
    previous: int | None
    time: float
    spans: tuple[Span, ...]


@dataclass(frozen=True)
class Assignment:
    """The work of one launch of results."""

    setup: Setup
    launch: str
    token: str
    """New for each start, so that a worker that outlives one keeps nothing stale."""
    threads: int
    """For the kernel."""


class Stage(NamedTuple):
    """Part of a step's time, in seconds since 1970."""

    name: str
    start: float
    end: float


@dataclass
class Report:
    """All that the coordinator hears of a step."""

    step: int
    worker: str
    bytes: int = 0
    samples: int = 0
    windows: int = 0
    is_skipped: bool = False
    dead_channels: int = 0
    """Those that are NaN or constant, in the first step of a signal with no `bad` of its own."""
    stages: list[Stage] = field(default_factory=list)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.time()
        yield
        self.stages.append(Stage(name, start, time.time()))


def open_results(settings: Settings, launch: str, **options: Any) -> Writer:
    # Results can be made again from their source, so they wait for the hub and need no spool.
    # They are floats as good as random, and hardly compress.
    return Writer(
        settings.results,
        launch=launch,
        resume=launch,
        shared=True,
        spool=False,
        agent=False,
        keep=False,
        compression="off",
        invite=settings.invite,
        **options,
    )


_this_thread = threading.local()


def run_task(assignment: Assignment, jobs: Sequence[Job]) -> list[Report]:
    """Returns when the jobs' steps are on the target's disk. Running it twice is harmless.

    The first two stages of all open the writer and reach the source, and the last closes it.
    """
    worker: _Worker | None = getattr(_this_thread, "worker", None)
    if worker is None or worker.assignment.token != assignment.token:
        worker = _this_thread.worker = _Worker(assignment)
    # Dead channels are everyday data, and make NaN on purpose.
    with np.errstate(divide="ignore", invalid="ignore"):
        return worker.run(jobs)


class _Worker:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self._recipe = recipe = Recipe(assignment.setup, silent)
        self._settings, self._layout = recipe.settings, Layout(recipe)
        self._spectra = Spectra(recipe, assignment.threads)
        self._labels = [recipe.signal.labels[channel] for channel in recipe.channels]
        self._coordinates = {
            name: values[recipe.channels] for name, (values, _) in recipe.signal.coordinates.items()
        }
        self._name = f"{socket.gethostname()}:{os.getpid()}:{threading.get_native_id()}"
        self._reader = ChunkReader(assignment.setup, recipe.channels)

    def run(self, jobs: Sequence[Job]) -> list[Report]:
        reports = [Report(job.step, self._name) for job in jobs]
        lends = self._layout.step_bytes >= _LENT_BYTES
        with reports[0].timing("write"):
            out = open_results(self._settings, self.assignment.launch, buffer=_BUFFER)
        with out:
            # Each writer's files have them, for readers that know nothing of launches.
            self._layout.put_statics(out)
            described: dict[str, Form] = {}
            chunks = self._reader.read([span for job in jobs for span in job.spans])
            for job, report in zip(jobs, reports, strict=True):
                variables = self._analyse(job, chunks, report)
                with report.timing("write"):
                    _put(out, variables, described, borrow=lends)
                    out.end_step(step=job.step, time=job.time, previous=job.previous)
                    if lends:
                        out.flush()
                report.bytes = sum(values.nbytes for values, _ in variables.values())
            with reports[-1].timing("write"):
                out.close()
        return reports

    def _analyse(self, job: Job, chunks: Iterator[NDArray[Any]], report: Report) -> Variables:
        recipe, layout = self._recipe, self._layout
        self._spectra.begin()
        spectral: dict[str, NDArray[Any]] = {}
        per_chunk: list[Variables] = []
        report.is_skipped = self._settings.triage is not None
        for span in job.spans:
            with report.timing("read"):
                stored = next(chunks)
            with report.timing("prepare"):
                chunk, found = self._prepare(job, span, stored)
            report.samples += chunk.samples
            if job.previous is None and chunk.samples > 1 and not recipe.finds_bad_channels:
                report.dead_channels = _dead_channels(chunk.stored)
            if self._settings.triage:
                with report.timing("triage"):
                    score = self._score(chunk)
                found["score"] = np.array(score)
                found["skipped"] = np.array(not score >= self._settings.triage.threshold)
            per_chunk.append({name: (found[name], form) for name, form in layout.per_chunk.items()})
            if found.get("skipped"):
                continue
            report.is_skipped = False
            if recipe.has_spectra:
                with report.timing("spectra"):
                    self._spectra.add(chunk)
                    if self._settings.average == 1 and self._spectra.windows:
                        spectral = self._spectra.finish()
            if recipe.functions and chunk.samples:
                with report.timing("functions"):
                    self._call_functions(replace(chunk, results=found | spectral), per_chunk[-1])
        report.windows = self._spectra.windows
        if report.windows and not spectral:
            with report.timing("spectra"):
                spectral = self._spectra.finish()
        return self._assemble(job, report, spectral, per_chunk)

    def _assemble(
        self, job: Job, report: Report, spectral: dict[str, NDArray[Any]], chunks: list[Variables]
    ) -> Variables:
        layout, average = self._layout, self._settings.average
        variables = chunks[0] if average == 1 else _stacked(job, chunks, average)
        for name, form in ({} if report.is_skipped else layout.spectral).items():
            # A blank step has the form of the others, so that stock readers can join them.
            values = spectral[name] if spectral else blank(layout.shape(form), np.dtype("f4"))
            variables[name] = (values, form)
        source_steps = np.array([job.spans[0].steps[0], job.spans[-1].steps[1]])
        return {
            **{
                name: (layout.over_all_channels(*each), each[1]) for name, each in variables.items()
            },
            "samples": (np.array(report.samples), Form(())),
            "windows": (np.array(report.windows), Form(())),
            "source_steps": (source_steps, Form(("end",), None, "the first and last that it used")),
        }

    def _prepare(
        self, job: Job, span: Span, stored: NDArray[Any]
    ) -> tuple[Chunk, dict[str, NDArray[Any]]]:
        """The chunk as the analyses take it, and what is known of it already."""
        recipe, found = self._recipe, {}
        scale, offset = (np.full(len(stored), each) for each in recipe.signal.packing)
        own = stored[:, span.before : span.before + span.samples]
        chunk = Chunk(
            job.step,
            span.time,
            recipe.source_rate,
            self._labels,
            self._coordinates,
            own,
            scale,
            offset,
        )
        calibration = recipe.diagnostic.calibrate(chunk)
        gain = np.where(recipe.is_marked_bad | calibration.bad, np.nan, calibration.gain)
        if recipe.normalizes:
            found["level"] = (chunk.statistics["mean"] - calibration.offset) * calibration.gain
            gain = np.where(found["level"] == 0, np.nan, gain / found["level"])
        chunk = chunk.rescaled(gain, -gain * calibration.offset - recipe.normalizes)
        chunk = recipe.filter.apply(chunk, stored, span)
        if modes := self._settings.preprocess.svd:
            chunk = denoised(chunk, modes)
        if recipe.finds_bad_channels:
            found["bad"] = chunk.bad
        if "statistics" in self._settings.wanted:
            found |= chunk.statistics
        return chunk, found

    def _score(self, chunk: Chunk) -> float:
        """NaN for a chunk with nothing to judge."""
        if chunk.bad.all():
            return np.nan
        if model := self._recipe.model:
            scores = list(model(chunk).values())
            if len(scores) != 1 or scores[0].size != 1 or scores[0].dtype.kind == "c":
                raise model.failure(chunk, "a score must be one real number")
            return float(scores[0].item())
        if self._settings.triage and self._settings.triage.score == "kurtosis":
            return float(np.fmax.reduce(chunk.statistics["kurtosis"]))
        return float(np.sqrt(np.nanmean(chunk.statistics["std"] ** 2)))

    def _call_functions(self, chunk: Chunk, variables: Variables) -> None:
        for function in self._recipe.functions:
            for name, values in function(chunk).items():
                if name in self._layout.names or name in variables:
                    raise function.failure(chunk, f"the results have another {name}")
                dims = function.dims or [f"{name}_dim{axis}" for axis in range(values.ndim)]
                variables[name] = (values, Form(tuple(dims), function.units))


def _put(out: Writer, variables: Variables, described: dict[str, Form], borrow: bool) -> None:
    """A description holds until it is given again, and a put without one is much cheaper."""
    for name, (values, form) in variables.items():
        how: dict[str, Any] = {"borrow": True} if borrow else {}
        if described.get(name) != form:
            described[name] = form
            attrs = {"long_name": form.long_name} if form.long_name else None
            how |= {"dims": form.dims, "units": form.units, "attrs": attrs}
        out.put(name, values, **how)


def _dead_channels(stored: NDArray[Any]) -> int:
    low, high = stored.min(axis=1), stored.max(axis=1)
    return int(np.count_nonzero(~(np.isfinite(low) & np.isfinite(high) & (low < high))))


def _stacked(job: Job, chunks: Sequence[Variables], length: int) -> Variables:
    """Each variable of a step's chunks along a first axis, blank where a chunk has none."""
    stacked = {}
    for name, (first, form) in {name: each[name] for each in chunks for name in each}.items():
        absent = blank(first.shape, first.dtype)
        rows = [each[name][0] if name in each else absent for each in chunks]
        if any(row.shape != first.shape for row in rows):
            raise FunctionError(
                f"{name} changes its shape among the chunks of step {job.step}, which are stored "
                "together. Keep it the same, or set average = 1."
            )
        values = np.stack(rows + [absent] * (length - len(rows)))
        values = values.astype(np.result_type(values, absent))
        stacked[name] = (values, replace(form, dims=("chunk", *(form.dims or ()))))
    return stacked

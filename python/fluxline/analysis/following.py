"""The coordinator: it follows a run, and has a launch of results made for each of its launches."""

import bisect
import math
import os
import secrets
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import fluxline
from fluxline import outputs
from fluxline.analysis import launches, sizing
from fluxline.analysis.cutting import Cutter, Part, Span
from fluxline.analysis.dispatch import Dispatcher
from fluxline.analysis.executors import Pool
from fluxline.analysis.recipe import Recipe, Setup
from fluxline.analysis.results import ANALYSIS, Layout
from fluxline.analysis.settings import Settings
from fluxline.analysis.signal import SourceSignal, describe, find_signal
from fluxline.analysis.worker import Assignment, Job, Report, open_results
from fluxline.diagnostics import DIAGNOSTIC
from fluxline.errors import DeniedError, FluxlineError, InvalidError, NotFoundError
from fluxline.places import place
from fluxline.reader import Run, Step, open_run
from fluxline.reporting import Advance, Say, counted
from fluxline.sources.layout import TOTAL_SAMPLES
from fluxline.sources.names import indented
from fluxline.spectral import available_memory
from fluxline.typed import variable
from fluxline.writer import Writer

_INHERITED_ATTRS = ("shot", "device", "source_file")
_LONGEST_RECORD = 100_000
"""Characters of the settings in an attribute. Only a long list of pairs has more."""


@dataclass
class Analysed:
    """What one call wrote, superseded steps included."""

    steps: int = 0
    bytes: int = 0
    blank_steps: list[int] = field(default_factory=list)
    """The steps too short for one window. Their spectra are NaN, and their `windows` is 0."""
    skipped_steps: list[int] = field(default_factory=list)
    """The steps of which triage took no chunk."""
    resumed_steps: int = 0
    """Those that an earlier attempt had written."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The workers' time in each stage."""
    is_coordinator: bool = True
    """False on the worker ranks of an MPI job, where the rest is empty."""


class Analysis:
    """One run of a pipeline."""

    def __init__(self, settings: Settings, say: Say, advance: Advance) -> None:
        self._settings = _independent_of_process(settings)
        self._say, self._advance = say, advance
        self._record = launches.recorded(settings)
        self._done = Analysed()
        self._reports: list[Report] = []
        self._remarked: set[str] = set()
        self._total: int | None = None
        self._has_spectra = False
        self._resumed: launches.Unfinished | None = None
        self._out: Writer | None = None
        self._last: int | None = None
        self._last_sources: list[int] = []
        """For each step that is numbered from 0, the last of the source's that it used."""
        self._extent: tuple[float, float] | None = None

    def check(self) -> int | None:
        self._check_targets()
        steps = self._steps()
        if (first := next(steps, None)) is None:
            raise self._nothing()
        step, setup = self._set_up(first, steps)
        recipe = Recipe(setup, self._say)
        self._size_up(recipe, step)
        return self._total and self._total * Layout(recipe).step_bytes

    def run(self, pool: Pool, fresh: bool) -> Analysed:
        stored = self._check_targets()
        for path in filter(None, [self._settings.summary, self._settings.timeline]):
            outputs.prepare(path)
        if stored is not None and not fresh:
            self._resumed = launches.unfinished(self._settings, self._record, stored)
        with closing(Dispatcher(pool, self._hear)) as dispatcher:
            try:
                self._follow(dispatcher, pool)
            except BaseException as error:
                self._give_up(dispatcher, error)
                raise
        if self._out is None:
            raise self._nothing()
        self._out.finish(self._last)
        self._done.blank_steps.sort()
        self._done.skipped_steps.sort()
        self._draw()
        return self._done

    def _steps(self) -> Iterator[Step]:
        settings = self._settings
        return fluxline.follow(settings.source, timeout=settings.timeout, invite=settings.invite)

    def _follow(self, dispatcher: Dispatcher, pool: Pool) -> None:
        # A launch's steps come together: a follower never returns to an earlier launch.
        for launch, steps in groupby(dispatcher.follow(self._steps()), lambda step: step.launch):
            if self._resumed is None or launch == self._resumed.source_launch or self._out:
                self._analyse_launch(steps, dispatcher, pool)
                dispatcher.drain()

    def _give_up(self, dispatcher: Dispatcher, error: BaseException) -> None:
        """A fault of the source fails the results. Any other may leave gaps, so they stay open."""
        if self._out is None:
            return
        try:
            if isinstance(error, FluxlineError) and not dispatcher.has_failed:
                dispatcher.drain()
                self._out.finish(self._last, "failed")
        finally:
            with suppress(FluxlineError):
                self._out.close(timeout=2)

    def _analyse_launch(self, steps: Iterator[Step], dispatcher: Dispatcher, pool: Pool) -> None:
        first, settings = next(steps), self._settings
        if self._out is not None:
            self._say(f"The source has a new launch from step {first.number}; so have the results.")
        step, setup = self._set_up(first, steps)
        recipe = Recipe(setup, self._say)
        needed = self._size_up(recipe, step)
        if pool.is_local:
            dispatcher.most_tasks = max(1, available_memory() // (2 * needed))
        threads = settings.executor.threads
        if "threads" not in settings.executor.model_fields_set:
            threads = max(1, int(pool.cores // min(dispatcher.most_tasks, self._total or math.inf)))

        margin, trusts_times = recipe.filter.margin, settings.rate is None
        cutter = Cutter(setup.rate, settings.chunk, margin, settings.time, trusts_times, self._say)
        times: dict[int, float] = {}
        spans = cutter.cut(self._parts(setup.signal, chain([step], steps), times))
        groups = iter(lambda: tuple(islice(spans, settings.average)), ())
        assignment = None
        for number, time, group in self._numbered(first, step, groups, times):
            if assignment is None:
                assignment = self._begin_launch(setup, recipe, step, threads)
            job, self._last = Job(number, self._last, time, group), number
            resumed = self._resumed
            if not (resumed and resumed.launch == assignment.launch and number in resumed.steps):
                dispatcher.add(assignment, job)
        self._extent = cutter.extent

    def _parts(
        self, signal: SourceSignal, steps: Iterator[Step], times: dict[int, float]
    ) -> Iterator[Part]:
        """Also notes each step's own time in `times`, if the results will keep it."""
        for step in steps:
            if signal.name in step:
                if self._settings.keeps_steps:
                    times[step.number] = step.time
                yield signal.part(step, checks_rate_from=self._settings.nfft)

    def _numbered(
        self, first: Step, step: Step, groups: Iterator[tuple[Span, ...]], times: dict[int, float]
    ) -> Iterator[tuple[int, float, tuple[Span, ...]]]:
        """The number, time and chunks of each step of the launch of results.

        A launch supersedes only from its own first step. So where older results lie before its
        first chunk, it begins with a blank step.
        """
        nothing = (Span((), 0, 0, 0, first.time, (first.number, first.number)),)
        if self._settings.keeps_steps:
            if self._has_stale_steps(first, step):
                yield first.number, first.time, nothing
            for group in groups:
                yield group[0].steps[0], times.pop(group[0].steps[0]), group
            return
        sources = self._last_sources
        kept, older = bisect.bisect_left(sources, first.number), len(sources)
        del sources[kept:]
        for group in groups:
            sources.append(group[-1].steps[1])
            yield len(sources) - 1, group[0].time, group
        if len(sources) == kept < older:
            sources.append(first.number)
            yield kept, first.time, nothing

    def _set_up(self, first: Step, rest: Iterator[Step]) -> tuple[Step, Setup]:
        """From the launch's first step that has the signal."""
        settings = self._settings
        if first.attrs.get("analysis") == ANALYSIS:
            raise InvalidError(f"{settings.source} holds spectra. Give the signals' run first.")
        wanted = "signal" if settings.signal is None else f"variable {settings.signal}"
        for step in chain([first], rest):
            if (name := find_signal(step, settings.signal)) is not None:
                signal = SourceSignal(step, name, settings.rate)
                self._require_a_window(step, signal)
                diagnostic = step.attrs.get(DIAGNOSTIC)
                return step, Setup(settings, signal, signal.rate(step), diagnostic, step.launch)
            if step is first:
                self._say(f"Step {step.number} has no {wanted}. Looking for a step that has.")
        held = indented([describe(step, name) for name in step])
        raise NotFoundError(
            f"No step of {settings.source} has a {wanted}. Name an array with --signal. "
            f"Step {step.number} holds:\n{held}"
        )

    def _require_a_window(self, step: Step, signal: SourceSignal) -> None:
        settings = self._settings
        self._has_spectra = bool(set(settings.wanted) - {"statistics"})
        samples = (settings.chunk or signal.samples(step)) // settings.preprocess.decimate
        if samples < settings.nfft and self._has_spectra:
            decimated = " after decimation" * (settings.preprocess.decimate > 1)
            raise InvalidError(
                f"A chunk has {counted(samples, 'sample')} of {describe(step, signal.name)}"
                f"{decimated}, fewer than a window of {settings.nfft}. Lower --nfft or raise "
                "--chunk. Time is the axis named time, or else the last."
            )

    def _size_up(self, recipe: Recipe, step: Step) -> int:
        """Refuses what cannot fit, and returns the memory that a worker needs."""
        layout, samples = Layout(recipe), self._settings.chunk or recipe.signal.samples(step)
        samples = min(samples, step[recipe.signal.name].attrs.get(TOTAL_SAMPLES, samples))
        if self._out is None:
            self._total = sizing.expected_steps(recipe, step)
        done = len(self._resumed.steps) if self._resumed else self._done.steps
        sizing.announce(recipe, layout, self._total, done, self._say)
        return sizing.worker_bytes(recipe, layout, int(samples))

    def _check_targets(self) -> Run | None:
        source = self._settings.source
        if source == self._settings.results:
            raise InvalidError(f"The results would supersede their source, {source}. Name another.")
        if os.path.isfile(source):
            raise InvalidError(f"{source} is a file. Make it a run with `fluxline send` first.")
        return self._stored()

    def _stored(self) -> Run | None:
        try:
            return launches.stored_results(self._settings)
        except DeniedError as error:  # The token may be one for writing only.
            self._remark_once(f"Cannot check what the results supersede: {error}", kind="denied")
            self._remarked.add("blind")
            return None

    def _has_stale_steps(self, first: Step, chunk: Step) -> bool:
        """Whether results lie between the launch's first step and its first chunk."""
        stored = self._stored()
        numbers = [] if stored is None else stored.steps.tolist()
        if self._out is None and self._resumed is None and numbers and numbers[0] < first.number:
            raise InvalidError(
                f"{self._settings.results} has results from step {numbers[0]}, but the source "
                f"begins at step {first.number}, so they would stay among the new ones. Name "
                "another run."
            )
        return any(first.number <= number < chunk.number for number in numbers)

    def _begin_launch(self, setup: Setup, recipe: Recipe, step: Step, threads: int) -> Assignment:
        settings, token = self._settings, secrets.token_hex(8)
        if self._out is not None:
            self._out.finish(self._last, "paused")
        if self._resumed and self._resumed.source_launch == setup.source_launch:
            name, self._done.resumed_steps = self._resumed.launch, len(self._resumed.steps)
            self._say(f"Resuming: {counted(len(self._resumed.steps), 'step')} had been written.")
        else:
            stored = self._stored()
            serial = 1 if stored is None else len(stored.launches) + 1
            # Where the launches cannot be counted, a number must not be used twice.
            serial = int(token, 16) if "blind" in self._remarked else serial
            name = launches.launch_name(self._record, setup.source_launch, serial)
        attrs: dict[str, Any] = {
            **{key: value for key, value in step.attrs.items() if key in _INHERITED_ATTRS},
            "analysis": ANALYSIS,
            "source": settings.source,
            "source_launch": setup.source_launch,
            "signal": setup.signal.name,
            "sample_rate": recipe.rate,
            "nfft": settings.nfft,
            "overlap": settings.shared_samples,
            "window": "periodic Hann, mean removed",
            "pipeline": self._record[:_LONGEST_RECORD],
            "fluxline_version": fluxline.__version__,
        }
        if setup.diagnostic:
            attrs["diagnostic"] = setup.diagnostic
        if recipe.reference is not None:
            attrs["reference"] = setup.signal.labels[recipe.reference]
        self._out, self._last = open_results(settings, name, attrs=attrs), None
        self._out.flush()
        return Assignment(setup, name, token, threads)

    def _hear(self, report: Report) -> None:
        done, step = self._done, report.step
        done.steps += 1
        done.bytes += report.bytes
        for name, start, end in report.stages:
            done.seconds[name] = done.seconds.get(name, 0.0) + end - start
        if report.is_skipped:
            done.skipped_steps.append(step)
        elif self._has_spectra and report.windows == 0:
            done.blank_steps.append(step)
            self._remark_once(
                f"Step {step} has {counted(report.samples, 'sample')}, fewer than a window of "
                f"{self._settings.nfft}. Such a step is blank: its spectra are NaN, and its "
                "windows is 0.",
                kind="blank",
            )
        elif report.windows == 1:
            self._remark_once(
                f"Step {step} has room for one window only, which makes any coherence 1.",
                kind="one window",
            )
        if report.dead_channels and self._has_spectra:
            self._remark_once(
                f"Step {step} has {counted(report.dead_channels, 'channel')} with a NaN or a "
                "constant value, whose coherence is NaN. Choose the others with channels.",
                kind="dead",
            )
        if self._settings.timeline:
            self._reports.append(report)
        self._advance(done.resumed_steps + done.steps, self._total)

    def _draw(self) -> None:
        settings = self._settings
        if settings.timeline and self._reports:
            from fluxline.analysis.timeline import save_timeline

            save_timeline(self._reports, settings.timeline)
        if settings.summary:
            from fluxline.analysis.summary import save_summary

            save_summary(open_run(settings.results, invite=settings.invite), settings.summary)

    def _nothing(self) -> NotFoundError:
        source = self._settings.source
        if self._extent is None:
            return NotFoundError(f"{source} has ended with no step. Check the source.")
        begin, end = self._extent
        return NotFoundError(f"time: It has no sample. {source} covers {begin:g} to {end:g} s.")

    def _remark_once(self, line: str, kind: str) -> None:
        if kind not in self._remarked:
            self._remarked.add(kind)
            self._say(line)


def _independent_of_process(settings: Settings) -> Settings:
    """The same, for a worker with another working directory and environment."""

    def anchored(function: Any) -> Any:
        is_file = isinstance(function, str) and ".py:" in function
        return os.path.join(os.getcwd(), function) if is_file else function

    users = variable("FLUXLINE_INVITE")
    invite, triage = settings.invite or (os.path.isfile(users) and users), settings.triage
    changes = {
        "source": place(settings.source),
        "results": place(settings.results),
        "invite": Path(invite).absolute() if invite else None,
        "functions": tuple(map(anchored, settings.functions)),
        "triage": triage and triage.model_copy(update={"score": anchored(triage.score)}),
    }
    return settings.model_copy(update=changes)

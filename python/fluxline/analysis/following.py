"""Follows a run and writes its spectra: a launch of results for each launch of the source."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby

from rich.filesize import decimal

import fluxline
from fluxline.analysis import results as stored
from fluxline.analysis.chunks import Chunks, describe, find_signal
from fluxline.analysis.pairs import Channels, Pairs, check_lists, choose_pairs
from fluxline.errors import DeniedError, FluxlineError, InvalidError, NotFoundError
from fluxline.reader import Step
from fluxline.reporting import Advance, Say, counted, silent
from fluxline.sources.names import indented
from fluxline.spectral import Spectra, cross_spectra
from fluxline.writer import Writer

Target = str | os.PathLike[str]

_MANY_BYTES = 32_000_000
"""A step of results this large comes with advice."""


@dataclass
class Analysed:
    """What `analyze` wrote, superseded steps included."""

    steps: int = 0
    bytes: int = 0
    blank_steps: list[int] = field(default_factory=list)
    """The steps too short for one window. Their spectra are NaN, and their `windows` is 0."""


def analyze(
    source: Target,
    results: Target,
    *,
    signal: str | None = None,
    nfft: int = 512,
    overlap: int | None = None,
    channels: Channels | None = None,
    pairs: Pairs | None = None,
    rate: float | None = None,
    timeout: float | None = None,
    invite: Target | None = None,
    say: Say = silent,
    advance: Advance = silent,
) -> Analysed:
    """Follow `source` to its end, and write the cross-spectra of each chunk to `results`.

    The spectra are those of `fluxline.spectral.cross_spectra`, under the source's step numbers
    and times. If this raises after its first step, the results are marked as failed.

    Args:
        signal: The variable to analyse, if there are several.
        nfft: Samples in a window.
        overlap: Samples that neighbouring windows share; by default half.
        channels: Analyse every pair of these, as in `[0, 1, 5]` or `"0-7,GT12*"`.
        pairs: Analyse only these, as in `[(18, 20)]` or `"18:20,GT1204:*"`.
        rate: Samples a second, in place of the signal's `sample_rate` or its times.
        timeout: Seconds to wait for a step; by default for ever.
        invite: An invite file to use in place of the user's.
        say: Takes remarks for the user, such as the size of a step.
        advance: Takes the steps done, and their total if the source has ended.
    """
    overlap = nfft // 2 if overlap is None else overlap
    _check_numbers(nfft, overlap, rate, timeout)
    check_lists(channels, pairs)
    analysis = _Analysis(
        source, results, signal, nfft, overlap, channels, pairs, rate, invite, say, advance
    )
    analysis.run(fluxline.follow(source, timeout=timeout, invite=invite))
    return analysis.done


def _check_numbers(nfft: int, overlap: int, rate: float | None, timeout: float | None) -> None:
    if nfft < 2:
        raise InvalidError(f"--nfft must be 2 samples or more, not {nfft}.")
    if not 0 <= overlap < nfft:
        raise InvalidError(f"--overlap must be 0 to {nfft - 1}, less than --nfft, not {overlap}.")
    if rate is not None and not 0 < rate < math.inf:
        raise InvalidError(f"--rate must be a positive number of samples a second, not {rate}.")
    if timeout is not None and not timeout >= 0:
        raise InvalidError(f"--timeout must be 0 seconds or more, not {timeout}.")


@dataclass
class _Analysis:
    source: Target
    results: Target
    signal: str | None
    nfft: int
    overlap: int
    channels: Channels | None
    pairs: Pairs | None
    rate: float | None
    invite: Target | None
    say: Say
    advance: Advance
    done: Analysed = field(default_factory=Analysed)
    _out: Writer | None = None
    _total: int | None = None
    _remarked: set[str] = field(default_factory=set)

    def run(self, steps: Iterable[Step]) -> None:
        if _place(self.source) == _place(self.results):
            raise InvalidError(
                f"The results would supersede their source, {self.source}. Name another run."
            )
        self._stored_steps()
        with ExitStack() as writers:
            # A launch's steps come together: a follower never returns to an earlier launch.
            for _, of_launch in groupby(steps, key=lambda step: step.launch):
                self._analyze_launch(of_launch, writers)
        if self._out is None:
            raise NotFoundError(f"{self.source} has ended with no step. Check the source.")

    def _analyze_launch(self, steps: Iterator[Step], writers: ExitStack) -> None:
        first = next(steps)
        if first.attrs.get("analysis") == stored.ANALYSIS:
            raise InvalidError(f"{self.source} holds spectra. Give the signals' run first.")
        if self._out is None:
            self._total = self._count_steps()
        else:
            self.say(f"The source has a new launch from step {first.number}; so have the results.")
        step, name = self._first_chunk(first, steps)
        chunks = Chunks(step, name, self.rate)
        self._require_a_window(step, chunks)
        pairs = choose_pairs(chunks.labels, self.channels, self.pairs, self.say)

        def compute(step: Step, reused: Spectra | None) -> Spectra:
            rate = chunks.rate(step)
            return cross_spectra(
                chunks.read(step), rate, self.nfft, self.overlap, reused, pairs=pairs
            )

        spectra = compute(step, None)
        covers_stale_steps = self._has_stale_steps(first, step)
        self._announce(step, chunks, spectra)
        out = self._begin_launch(step, chunks, writers)
        stored.put_axes(out, spectra, chunks)
        if covers_stale_steps:
            self._write(out, first, spectra, chunks, samples=0)
        self._write(out, step, spectra, chunks, chunks.samples(step))
        for step in steps:
            if name in step:
                if (samples := chunks.samples(step)) >= self.nfft:
                    compute(step, spectra)
                self._write(out, step, spectra, chunks, samples)

    def _first_chunk(self, first: Step, rest: Iterator[Step]) -> tuple[Step, str]:
        wanted = "signal" if self.signal is None else f"variable {self.signal}"
        for step in chain([first], rest):
            if (name := find_signal(step, self.signal)) is not None:
                return step, name
            if step is first:
                self.say(f"Step {step.number} has no {wanted}. Looking for a step that has.")
        held = indented([describe(step, name) for name in step])
        raise NotFoundError(
            f"No step of {self.source} has a {wanted}. Name an array with --signal. "
            f"Step {step.number} holds:\n{held}"
        )

    def _require_a_window(self, step: Step, chunks: Chunks) -> None:
        if (samples := chunks.samples(step)) < self.nfft:
            raise InvalidError(
                f"Step {step.number} has {counted(samples, 'sample')} of "
                f"{describe(step, chunks.name)}, fewer than a window of {self.nfft}. Lower --nfft "
                "or send longer chunks. Time is the axis named time, or else the last."
            )

    def _count_steps(self) -> int | None:
        with suppress(FluxlineError):  # The follower reports faults, when it gets to them.
            run = fluxline.open(self.source, invite=self.invite)
            return len(run.steps) if run.state == "closed" else None
        return None

    def _stored_steps(self) -> list[int]:
        """The steps now at `results`. Anything but spectra there is not ours to supersede."""
        try:
            run = fluxline.open(self.results, invite=self.invite, salvage=True)
        except NotFoundError:
            return []
        except DeniedError as error:  # The token may be one for writing only.
            self._remark_once(f"Cannot check what the results supersede: {error}", kind="denied")
            return []
        if run.attrs.get("analysis") != stored.ANALYSIS:
            raise InvalidError(
                f"{self.results} is a run of other data, which the results would supersede. "
                "Name another run."
            )
        return [int(number) for number in run.steps]

    def _has_stale_steps(self, first: Step, chunk: Step) -> bool:
        """Whether results lie between the launch's first step and its first chunk.

        A launch supersedes only from its own first step, so it must then begin with a blank one.
        """
        if self._out is not None:
            self._out.flush()
        numbers = self._stored_steps()
        if self._out is None and numbers and numbers[0] < first.number:
            raise InvalidError(
                f"{self.results} has results from step {numbers[0]}, but the source begins at "
                f"step {first.number}, so they would stay among the new ones. Name another run."
            )
        return any(first.number <= number < chunk.number for number in numbers)

    def _announce(self, step: Step, chunks: Chunks, spectra: Spectra) -> None:
        size = stored.step_bytes(spectra)
        total = f", {decimal(size * self._total)} in all" if self._total else ""
        self.say(
            f"Analysing {chunks.name}: {counted(len(spectra.pairs), 'pair')} from "
            f"{counted(len(chunks.labels), 'channel')} at {chunks.rate(step):,.10g} Hz, "
            f"{counted(spectra.windows, 'window')} of {self.nfft} samples. "
            f"The results take {decimal(size)} a step{total}."
        )
        if size > _MANY_BYTES:
            self.say("For smaller results, choose with --channels or --pairs.")

    def _begin_launch(self, step: Step, chunks: Chunks, writers: ExitStack) -> Writer:
        if self._out is not None:
            self._out.close(final=False)
            writers.close()
        attrs = stored.run_attrs(
            source=_place(self.source),
            source_launch=step.launch,
            signal=chunks.name,
            sample_rate=chunks.rate(step),
            nfft=self.nfft,
            overlap=self.overlap,
        )
        # Results can be made again from their source, so they wait for the hub and need no spool.
        writer = Writer(self.results, attrs=attrs, invite=self.invite, spool=False)
        self._out = writers.enter_context(writer)
        return writer

    def _write(
        self, out: Writer, step: Step, spectra: Spectra, chunks: Chunks, samples: int
    ) -> None:
        if is_blank := samples < self.nfft:
            self.done.blank_steps.append(step.number)
            self._remark_once(
                f"Step {step.number} has {counted(samples, 'sample')}, fewer than a window of "
                f"{self.nfft}. Such a step is blank: its spectra are NaN, and its windows is 0.",
                kind="blank",
            )
        elif spectra.windows == 1:
            self._remark_once(
                f"Step {step.number} has room for one window only, which makes any coherence 1.",
                kind="one window",
            )
        stored.put_spectra(out, spectra, chunks.units, samples, is_blank)
        out.end_step(time=step.time, step=step.number)
        self.done.steps += 1
        self.done.bytes += stored.step_bytes(spectra)
        self.advance(self.done.steps, self._total)

    def _remark_once(self, line: str, kind: str) -> None:
        if kind not in self._remarked:
            self._remarked.add(kind)
            self.say(line)


def _place(target: Target) -> str:
    """One spelling of a target, which holds in any working directory."""
    text = os.fspath(target)
    return text.rstrip("/") if ":/" in text else os.path.realpath(text)

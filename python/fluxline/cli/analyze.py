"""`fluxline analyze`: follows a run and writes its analysis as another."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fluxline.cli.display import RESUMABLE, on_interrupt, printable, progress, say, size
from fluxline.cli.process import INTERRUPTED
from fluxline.errors import InvalidError
from fluxline.reporting import counted

_GRACE_SECONDS = 3.0


def analyze(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="ARGUMENT",
            help="PIPELINE.toml, or SOURCE RESULTS, or all three. A run is a folder or "
            "https://host:port/run, and the source need not have begun.",
        ),
    ],
    signal: Annotated[
        str | None, Option(metavar="NAME", help="The variable to analyse, if there are several.")
    ] = None,
    nfft: Annotated[
        int | None, Option(metavar="SAMPLES", help="Samples in a window; by default 512.")
    ] = None,
    overlap: Annotated[
        int | None,
        Option(metavar="SAMPLES", help="Samples that windows share; by default half of them."),
    ] = None,
    channels: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Every pair of these: positions from 0, ranges, labels or globs, as in "
            "'0-7,12,GT12*' or 'GT0101-GT2408'.",
        ),
    ] = None,
    pairs: Annotated[
        str | None,
        Option(metavar="LIST", help="Only these pairs, as in '18:20,18:33' or '18:*'."),
    ] = None,
    chunk: Annotated[
        int | None,
        Option(metavar="SAMPLES", help="Samples in a chunk; by default a step of the source."),
    ] = None,
    rate: Annotated[
        float | None,
        Option(metavar="HZ", help="Samples a second, in place of what the run says."),
    ] = None,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Give up after this long without a new step."),
    ] = None,
    executor: Annotated[
        str | None, Option(metavar="KIND", help="local, processes, mpi or dask.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="COUNT", help="How many workers to start on this machine.")
    ] = None,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Save a one-page picture of the results.")
    ] = None,
    timeline: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save where each chunk's time went, as a picture or CSV."),
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Analyse each run below SOURCE as it starts, for ever.")
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Check the settings and state the size, but write nothing.")
    ] = False,
    fresh: Annotated[
        bool, Option("--fresh", help="Start again, though an interrupted analysis could go on.")
    ] = False,
) -> None:
    """Follow a run and write the analysis of each chunk as another run.

    By default the results are power, coherence, phase and correlation, for every pair of channels.
    A TOML file can ask for more, and options override it. After an interruption, the same command
    goes on where it stopped.
    """
    from fluxline.analysis import Pipeline

    file = arguments[0] if len(arguments) % 2 else None
    runs = arguments[1:] if file else arguments
    is_a_run = file is not None and ("://" in file or os.path.isdir(file))
    if len(runs) > 2 or is_a_run or (runs and runs[0].lower().endswith(".toml")):
        raise InvalidError("Give PIPELINE.toml, or SOURCE and RESULTS, or all three in that order.")
    if watch and (check or fresh):
        raise InvalidError("--watch goes with neither --check nor --fresh. Give those for one run.")
    given = _without_none(
        **dict(zip(("source", "results"), runs, strict=False)),
        signal=signal,
        nfft=nfft,
        overlap=overlap,
        channels=channels,
        pairs=pairs,
        chunk=chunk,
        rate=rate,
        timeout=timeout,
        executor=_without_none(kind=executor, workers=workers) or None,
        summary=summary,
        timeline=timeline,
    )
    pipeline = Pipeline.from_toml(file, **given) if file else Pipeline(**given)
    if check:
        pipeline.check(say)
        return
    if watch:
        with _quick_to_interrupt():
            return pipeline.watch(say=say)
    with _quick_to_interrupt(), progress("Analysing steps", in_bytes=False) as advance:
        done = pipeline.run(fresh=fresh, say=say, advance=advance)
    if done.is_coordinator:
        steps = counted(done.steps, "step")
        for kind, numbers in (("blank", done.blank_steps), ("skipped", done.skipped_steps)):
            steps += f", {len(numbers):,} of them {kind}" if numbers else ""
        print(printable(f"Wrote the results to {pipeline.results}: {steps}, {size(done.bytes)}."))


@contextmanager
def _quick_to_interrupt() -> Iterator[None]:
    """Python would wait at exit for workers that wait for a hub. A kill loses no written step."""
    try:
        with on_interrupt(RESUMABLE):
            yield
    except KeyboardInterrupt:
        timer = threading.Timer(_GRACE_SECONDS, os._exit, [INTERRUPTED])
        timer.daemon = True
        timer.start()
        raise


def _without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}

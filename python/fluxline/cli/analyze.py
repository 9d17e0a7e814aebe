"""`fluxline analyze`: follows a run and writes its cross-spectra as another."""

from typing import Annotated

from typer import Argument, Option

from fluxline.cli.display import printable, progress, say, size
from fluxline.reporting import counted


def analyze(
    source: Annotated[str, Argument(help="The run to follow. It need not have begun.")],
    results: Annotated[str, Argument(help="The run to write: a folder or https://host:port/run.")],
    signal: Annotated[
        str | None, Option(metavar="NAME", help="The variable to analyse, if there are several.")
    ] = None,
    nfft: Annotated[int, Option(metavar="SAMPLES", help="Samples in a window.")] = 512,
    overlap: Annotated[
        int | None,
        Option(metavar="SAMPLES", help="Samples that windows share; by default half of them."),
    ] = None,
    channels: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Every pair of these: positions from 0, ranges, labels or globs, as in "
            "'0-7,12,GT12*'.",
        ),
    ] = None,
    pairs: Annotated[
        str | None,
        Option(metavar="LIST", help="Only these pairs, as in '18:20,18:33' or '18:*'."),
    ] = None,
    rate: Annotated[
        float | None,
        Option(metavar="HZ", help="Samples a second, in place of what the run says."),
    ] = None,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Give up after this long without a new step."),
    ] = None,
) -> None:
    """Follow a run and write the cross-spectra of each chunk as another run.

    The results are power, coherence, phase and correlation, by default for every pair of channels.
    """
    from fluxline import analysis

    with progress("Analysing steps", in_bytes=False) as advance:
        done = analysis.analyze(
            source,
            results,
            signal=signal,
            nfft=nfft,
            overlap=overlap,
            channels=channels,
            pairs=pairs,
            rate=rate,
            timeout=timeout,
            say=say,
            advance=advance,
        )
    blank = f", {len(done.blank_steps):,} of them blank" if done.blank_steps else ""
    steps = counted(done.steps, "step")
    print(printable(f"Wrote the spectra to {results}: {steps}{blank}, {size(done.bytes)}."))

"""`fluxline demo`: the whole path on a synthetic shot, with no file and no set-up."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fluxline.cli.display import on_interrupt, printable, progress, table
from fluxline.cli.watch import announce, serve_until_interrupted

if TYPE_CHECKING:
    from fluxline.analysis.mode import Mode
    from fluxline.diagnostics.synthetic import SyntheticShot

_WATCHED_PAUSE = 0.5
"""Seconds between chunks, for the eye to follow."""


@on_interrupt()
def demo(
    plot: Annotated[Path, Option(metavar="FILE", help="Where to save the plot.")] = Path(
        "fluxline-demo.png"
    ),
    keep: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Store the runs here, not in a temporary folder."),
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Stream slowly, and show it live in the browser.")
    ] = False,
) -> None:
    """Stream a synthetic shot through a hub, analyse it live and plot its mode."""
    import tempfile

    import fluxline
    from fluxline import outputs
    from fluxline.analysis.mode import find_mode
    from fluxline.diagnostics.synthetic import SyntheticShot
    from fluxline.hub import Hub
    from fluxline.view.server import Viewer

    outputs.prepare(outputs.check_ending(plot, outputs.PICTURES))
    shot = SyntheticShot()
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="fluxline-demo-"))
        invite = Path(scratch, "invite")
        hub = stack.enter_context(Hub(keep or Path(scratch, "runs"), "127.0.0.1:0", invite))
        print(f"Started a hub at {hub.url}.")
        if watch:
            viewer = stack.enter_context(Viewer(hub.url, invite=invite))
            announce(viewer, {"run": "maps", "channel": str(shot.reference_channel)})
        print(
            f"Streaming {shot.rows} x {shot.columns} channels at {shot.rate / 1e3:g} kHz in "
            f"{shot.chunks} chunks, and analysing each as it arrives."
        )
        _stream_and_analyze(shot, hub.url, invite, watch)
        _report(shot, find_mode(fluxline.open(f"{hub.url}/spectra", invite=invite)), plot, keep)
        if watch:
            serve_until_interrupted()


def _report(shot: "SyntheticShot", mode: "Mode", plot: Path, keep: Path | None) -> None:
    from fluxline.analysis import mode_plot

    rows = [
        ("frequency (kHz)", mode.frequency / 1e3, shot.frequency / 1e3),
        ("wavelength (cm)", mode.wavelength * 100, shot.wavelength * 100),
        ("poloidal number", mode.number, shot.mode_number),
    ]
    print()
    table(["mode", "found", "true"], [(name, f"{a:.2f}", f"{b:.2f}") for name, a, b in rows])
    print()
    mode_plot.save(mode, plot, true_frequency=shot.frequency, true_wavelength=shot.wavelength)
    print(f"Saved the plot as {printable(plot)}.")
    if keep:
        print(printable(f"The runs are {keep / 'shot'} and {keep / 'spectra'}."))


def _stream_and_analyze(shot: "SyntheticShot", hub: str, invite: Path, is_watched: bool) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from fluxline import Writer
    from fluxline.analysis import analyze

    source = f"{hub}/shot"
    # The writer ends first, however it ends, and that lets the followers go.
    with progress("Analysing chunks", in_bytes=False) as advance, ThreadPoolExecutor(2) as threads:
        analysis = partial(analyze, source, timeout=60, invite=invite)
        with Writer(source, invite=invite, spool=False) as out:
            shot.write_chunk(out, 0)
            # Until this step is in, a kept folder still shows the last demo's shot.
            out.flush()
            analyses = [
                threads.submit(
                    analysis,
                    f"{hub}/spectra",
                    pairs=f"{shot.reference_channel}:*",
                    advance=lambda done, _: advance(done, shot.chunks),
                )
            ]
            if is_watched:
                # Every pair, so that any channel can be clicked. Short windows keep that small.
                wanted = ["coherence", "phase", "spectrogram"]
                analyses.append(threads.submit(analysis, f"{hub}/maps", nfft=128, analyses=wanted))
            for number in range(1, shot.chunks):
                time.sleep(_WATCHED_PAUSE * is_watched)
                shot.write_chunk(out, number)
        for each in analyses:
            each.result()

"""`fluxline demo`: the whole path on a synthetic shot, with no file and no set-up."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fluxline.cli.display import printable, progress, table

if TYPE_CHECKING:
    from fluxline.diagnostics.synthetic import SyntheticShot


def demo(
    plot: Annotated[Path, Option(metavar="FILE", help="Where to save the plot.")] = Path(
        "fluxline-demo.png"
    ),
    keep: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Store the runs here, not in a temporary folder."),
    ] = None,
) -> None:
    """Stream a synthetic shot through a hub, analyse it live and plot its mode."""
    import fluxline
    from fluxline.analysis import mode_plot
    from fluxline.analysis.mode import find_mode
    from fluxline.diagnostics.synthetic import SyntheticShot
    from fluxline.hub import Hub

    mode_plot.check_path(plot)
    shot = SyntheticShot()
    with tempfile.TemporaryDirectory(prefix="fluxline-demo-") as scratch:
        invite = Path(scratch, "invite")
        with Hub(keep or Path(scratch, "runs"), listen="127.0.0.1:0", invite=invite) as hub:
            print(f"Started a hub at {hub.url}.")
            print(
                f"Streaming {shot.rows} x {shot.columns} channels at {shot.rate / 1e3:g} kHz in "
                f"{shot.chunks} chunks, and analysing each as it arrives.",
                flush=True,
            )
            results = f"{hub.url}/spectra"
            _stream_and_analyze(shot, f"{hub.url}/shot", results, invite)
            mode = find_mode(fluxline.open(results, invite=invite))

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


def _stream_and_analyze(shot: "SyntheticShot", source: str, results: str, invite: Path) -> None:
    from fluxline import Writer
    from fluxline.analysis import analyze

    # The writer ends first, however it ends, and that lets the follower go.
    with progress("Analysing chunks", in_bytes=False) as advance, ThreadPoolExecutor(1) as thread:
        with Writer(source, invite=invite, spool=False) as out:
            shot.write_chunk(out, 0)
            # Until this step is in, a kept folder still shows the last demo's shot.
            out.flush()
            analysis = thread.submit(
                analyze,
                source,
                results,
                pairs=f"{shot.reference_channel}:*",
                timeout=60,
                invite=invite,
                advance=lambda done, _: advance(done, shot.chunks),
            )
            for number in range(1, shot.chunks):
                shot.write_chunk(out, number)
        analysis.result()

"""`fluxline send`: streams the signals of a file to a folder or a hub."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fluxline.cli.display import printable, progress, say, size
from fluxline.reporting import counted


def send(
    file: Annotated[Path, Argument(help="An HDF5, netCDF-4, NumPy, MATLAB or IDL save file.")],
    target: Annotated[str, Argument(help="A folder, or https://host:port/run.")],
    signal: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An array to send; may be repeated. A glob stacks channels."),
    ] = None,
    time: Annotated[str | None, Option(metavar="NAME", help="The array of times.")] = None,
    rate: Annotated[
        float | None, Option(metavar="HZ", help="Samples a second, in place of the file's times.")
    ] = None,
    start: Annotated[
        float | None, Option(metavar="SECONDS", help="The time of the first sample.")
    ] = None,
    time_axis: Annotated[
        int | None, Option(metavar="AXIS", help="The axis along which time runs, from 0.")
    ] = None,
    time_units: Annotated[
        str | None, Option(metavar="UNIT", help="The unit of the file's times, such as ms.")
    ] = None,
    chunk: Annotated[
        int | None,
        Option(metavar="SAMPLES", help="Samples in a step: 10,000, or as many as fit in 64 MB."),
    ] = None,
    pace: Annotated[
        bool, Option("--pace", help="Send each chunk when the instrument would have had it.")
    ] = False,
    speed: Annotated[
        float | None,
        Option(metavar="FACTOR", help="Pace at this multiple of the instrument's speed."),
    ] = None,
    rate_limit: Annotated[
        str | None, Option(metavar="BYTES", help="The most to send in a second, such as 20MB.")
    ] = None,
) -> None:
    """Stream the signals of a file as a run, in chunks.

    The signals and their time axis are found in the file. If that is ambiguous, the error lists
    the options to choose from. After an interruption, the same command goes on where it stopped.
    """
    from fluxline.sources import open_recording
    from fluxline.sources.streaming import file_identity, stream

    options = (signal or (), time, rate, start, time_axis, time_units)
    with open_recording(file, *options) as recording:
        if recording.left_out:
            say("Not sent from the file:")
        for line in recording.left_out:
            say(f"  {line}")
        try:
            with progress("Sending") as advance:
                sent = stream(
                    recording,
                    target,
                    chunk=chunk,
                    speed=1.0 if pace and speed is None else speed,
                    identity=repr((file_identity(file), options)),
                    attrs={"source_file": printable(file.name)},
                    say=say,
                    advance=advance,
                    rate_limit=rate_limit,
                )
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on from here.")
            raise
    steps = counted(sent.steps, "step")
    print(printable(f"Sent {', '.join(sent.signals)} to {target}: {steps}, {size(sent.bytes)}."))

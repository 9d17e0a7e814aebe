"""`fluxline send`: streams the signals of a file to a folder or a hub."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fluxline.cli.display import RESUMABLE, on_interrupt, printable, progress, say, size
from fluxline.cli.options import RateLimit
from fluxline.reporting import counted


@on_interrupt(RESUMABLE)
def send(
    source: Annotated[
        str, Argument(help="An HDF5, NumPy, MATLAB, IDL save or CSV file, or an MDSplus shot.")
    ],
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
    encoding: Annotated[
        str, Option(metavar="NAME", help="CSV: how its text is stored, such as cp1252 or utf-16.")
    ] = "utf-8-sig",
    separator: Annotated[
        str | None, Option(metavar="MARK", help="CSV: between cells; , ; | tab or space.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="CSV: the decimal mark; . or ,")
    ] = None,
    dates: Annotated[
        str | None, Option(metavar="ORDER", help="CSV: how dates are written; dmy, mdy or ymd.")
    ] = None,
    skip_lines: Annotated[
        int, Option(metavar="COUNT", help="CSV: pass over this many lines at the start.")
    ] = 0,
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
    rate_limit: RateLimit = None,
    watch: Annotated[
        bool,
        Option("--watch", help="Watch the folder SOURCE, and send each file once it is whole."),
    ] = False,
    settle: Annotated[
        float, Option(metavar="SECONDS", help="How long a watched file must stay unchanged.")
    ] = 2.0,
    ledger: Annotated[
        Path, Option(metavar="FILE", help="Where --watch notes the files that it has sent.")
    ] = Path("fluxline-sent.jsonl"),
) -> None:
    """Stream the signals of a file as a run, in chunks.

    The signals and their time axis are found in the file. If that is ambiguous, the error lists
    the options to choose from. After an interruption, the same command goes on where it stopped.
    """
    from fluxline.sources.opening import Opened, open_source
    from fluxline.sources.options import Options, TableOptions
    from fluxline.sources.streaming import stream
    from fluxline.sources.watching import Watcher

    def send_one(opened: Opened, run: str) -> None:
        with progress("Sending") as advance:
            sent = stream(
                opened.recording,
                run,
                chunk=chunk,
                speed=1.0 if pace and speed is None else speed,
                identity=opened.identity,
                attrs=opened.attrs,
                say=say,
                advance=advance,
                rate_limit=rate_limit,
            )
        amount = f"{counted(sent.steps, 'step')}, {size(sent.bytes)}"
        print(printable(f"Sent {', '.join(sent.signals)} to {run}: {amount}."))

    table = TableOptions(encoding, separator, decimal, dates, skip_lines)
    options = Options(tuple(signal or ()), time, rate, start, time_axis, time_units, table)
    if watch:
        watcher = Watcher(
            Path(source), target, options, send_one, settle=settle, ledger=ledger, say=say
        )
        say(f"Watching {source}.")
        watcher.run()
    else:
        with open_source(source, options, progress) as opened:
            send_one(opened, target)

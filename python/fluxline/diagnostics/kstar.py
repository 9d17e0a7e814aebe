"""KSTAR's electron cyclotron emission imaging: 24 rows of 8 channels on each device."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fluxline.diagnostics.base import Calibration, Diagnostic
from fluxline.diagnostics.registry import DIAGNOSTIC
from fluxline.errors import InvalidError
from fluxline.sources import Coordinate, Recording, Signal, names
from fluxline.sources.contents import Attribute, Contents, Variable
from fluxline.sources.timebase import GatedTimes, TimeBase, UniformTimes
from fluxline.sources.windows import ReadAhead

if TYPE_CHECKING:
    from fluxline.analysis import Chunk

_NAME = r"(?:ECEI_)?(GT|GR|HT|L|H|G)(\d\d)(\d\d)"
CHANNEL = re.compile(_NAME, re.IGNORECASE | re.ASCII)
"""A channel's device, row and column."""
_CHANNELS = re.compile(rf"{_NAME}(?:\s*-\s*(?:ECEI_)?\1?(\d\d)(\d\d))?", CHANNEL.flags)
_FILE_NAME = re.compile(r"ECEI\.(\d+)\.", CHANNEL.flags)
_ROWS, _COLUMNS = 24, 8

_VOLTS_PER_COUNT = 1e-4
_OFFSET_SECONDS = (1e-3, 11e-3)
"""From the start of the record, which is before the plasma."""
_LEAST_LEVEL = 0.01
_MOST_OFFSET_NOISE = 0.3
"""As a share of the level."""
_LEAST_DEVIATION = 1e-3
"""A channel that varies by fewer volts is saturated."""

_TF_TURNS = 896
_CHARGE_PER_MASS = 1.758820e11
_MU_0 = 4e-7 * math.pi
_FIRST_COLUMN_GHZ, _COLUMN_GHZ = 2.6, 0.9
_HARMONICS = {"O": 1, "X": 2, "1": 1, "2": 2}


class Ecei(Diagnostic):
    name = "KSTAR ECEI"
    normalize = True

    def recognises(self, contents: Contents) -> bool:
        return any(map(_label, contents.variables))

    def read(self, contents: Contents) -> Recording:
        names.refuse_unreadable(contents, "/ECEI/ECEI_*/Voltage")
        channels = {label: each for each in contents.variables if (label := _label(each))}
        settings = {**contents.group_attrs.get((), {}), **contents.group_attrs[("ECEI",)]}
        shot = _FILE_NAME.match(Path(contents.path).name)
        others = [each for each in contents.variables if not _label(each)]
        return ecei_recording(
            contents.path,
            int(shot[1]) if shot else None,
            channels,
            settings,
            left_out=names.describe_all(contents, others),
        )

    def find_channels(self, text: str, labels: Sequence[str]) -> list[int] | None:
        """`GT0101-GT2408` is the rectangle of rows and columns that has those corners."""
        if not (found := _CHANNELS.fullmatch(text)):
            return None
        rows = sorted([int(found[2]), int(found[4] or found[2])])
        columns = sorted([int(found[3]), int(found[5] or found[3])])
        if min(*rows, *columns) < 1 or rows[1] > _ROWS or columns[1] > _COLUMNS:
            raise InvalidError(
                f"{text} is off the grid: a name ends in a row from 01 to {_ROWS} and a column "
                f"from 01 to {_COLUMNS:02}."
            )
        wanted = {
            f"{found[1].upper()}{row:02}{column:02}"
            for row in range(rows[0], rows[1] + 1)
            for column in range(columns[0], columns[1] + 1)
        }
        return [position for position, label in enumerate(labels) if label in wanted]

    def calibrate(self, chunk: "Chunk") -> Calibration:
        offset, noise = chunk.coordinates["offset"], chunk.coordinates["offset_deviation"]
        least = offset + np.maximum(_LEAST_LEVEL, noise / _MOST_OFFSET_NOISE)
        mean, deviation = chunk.statistics["mean"], chunk.statistics["std"]
        # A median lies within one deviation of the mean, so few channels need sorting.
        level, is_close = mean.copy(), abs(mean - least) <= deviation
        level[is_close] = np.median(chunk.values_of(is_close), axis=1)
        is_good = (level >= least) & (np.minimum(noise, deviation) >= _LEAST_DEVIATION)
        return Calibration(offset=offset, bad=~is_good)


def ecei_recording(
    origin: Path | str,
    shot: int | None,
    channels: Mapping[str, Variable],
    settings: Mapping[str, Attribute],
    time_base: TimeBase | None = None,
    left_out: Sequence[str] = (),
    volts_per_count: float = _VOLTS_PER_COUNT,
) -> Recording:
    """One device's raw samples, from a file or a tree.

    Args:
        channels: A vector of counts for each label, such as GT0101.
        settings: `TFcurrent`, `LoFreq` and `Mode`; without `time_base` also `SampleRate` and
            `TriggerTime`. All become attributes of the run.
    """
    labels = sorted(channels)
    members = [channels[label] for label in labels]
    device = _check_channels(origin, labels, members)
    samples, remarks = members[0].size, []
    if time_base is None:
        time_base, timed = _time_base(origin, settings, samples)
        if timed < samples:
            remarks.append(f"TriggerTime covers {timed:,} of {samples:,} samples. Those are sent.")
        samples = timed
    if time_base.times(0, 1)[0] + _OFFSET_SECONDS[1] > 0:
        remarks.append("The record begins too late for offsets before t = 0: they may hold plasma.")

    reader = ReadAhead(members, 0)
    rows, columns = np.array([(int(label[-4:-2]), int(label[-2:])) for label in labels]).T
    coordinates = {"row": Coordinate(rows), "column": Coordinate(columns)}
    coordinates |= _offsets(origin, reader, time_base.rate, volts_per_count)
    if (radii := _major_radii(settings, columns)) is None:
        remarks.append("The channels get no radius: TFcurrent, LoFreq or Mode is absent or wrong.")
    else:
        coordinates["R"] = Coordinate(radii, "m")

    packing: dict[str, Attribute] = (
        {} if volts_per_count == 1 else {"scale_factor": volts_per_count}
    )
    shape, dtype = (len(labels),), members[0].dtype
    signal = Signal("voltage", "V", packing, dtype, shape, labels, origin, reader, coordinates)
    attrs = {**settings, DIAGNOSTIC: Ecei.name, "device": device}
    return Recording(
        [signal],
        samples,
        attrs if shot is None else {**attrs, "shot": shot},
        list(left_out),
        origin,
        time_base,
        gaps=time_base.first_samples[1:].tolist() if isinstance(time_base, GatedTimes) else (),
        run_name=None if shot is None else f"{shot}/{device}",
        remarks=remarks,
    )


def _label(variable: Variable) -> str | None:
    match variable.location:
        case ("ECEI", channel, "Voltage") if found := CHANNEL.fullmatch(channel):
            return "".join(found.groups()).upper()
    return None


def _check_channels(origin: Path | str, labels: list[str], members: list[Variable]) -> str:
    """Returns their device."""
    first, remedy = members[0], "Send channels that are alike with --signal."
    for label, member in zip(labels, members, strict=True):
        if label[:-4] != labels[0][:-4]:
            raise InvalidError(f"{origin}: {labels[0]} and {label} are on two devices. {remedy}")
        if len(member.shape) != 1 or member.dtype.kind not in "iuf":
            raise InvalidError(f"{origin}: {label} is not a vector of real numbers. {remedy}")
        if (member.shape, member.dtype) != (first.shape, first.dtype):
            raise InvalidError(
                f"{origin}: {label} has {member.size:,} samples of {member.dtype}, but "
                f"{labels[0]} has {first.size:,} of {first.dtype}. {remedy}"
            )
    return labels[0][:-4]


def _numbers(settings: Mapping[str, Attribute], key: str) -> NDArray[np.float64]:
    """Empty unless all are finite numbers. As text, a float32 0.1 stays 0.1."""
    try:
        numbers = np.ravel(settings.get(key, [])).astype(str).astype(np.float64)
    except ValueError:
        return np.empty(0)
    return numbers if np.isfinite(numbers).all() else np.empty(0)


def _time_base(
    origin: Path | str, settings: Mapping[str, Attribute], samples: int
) -> tuple[TimeBase, int]:
    """Also returns how many of the samples have a time."""

    def wrong(key: str, meaning: str) -> InvalidError:
        return InvalidError(
            f"{origin}: {key} is {settings.get(key, 'absent')}, but must be {meaning}. Repair the "
            "file, or send it as plain signals with --rate HZ."
        )

    kilohertz, triggers = _numbers(settings, "SampleRate"), _numbers(settings, "TriggerTime")
    if not (kilohertz.size and kilohertz[0] > 0):
        raise wrong("SampleRate", "a positive number of kHz")
    rate = float(kilohertz[0]) * 1e3
    if triggers.size in (1, 2):
        return UniformTimes(float(triggers[0]), rate), samples
    if triggers.size == 0 or triggers.size % 3:
        raise wrong("TriggerTime", "a start and an end, or triples of start, pulse length and end")

    # From each start, the digitiser is on for one pulse length and off for the next.
    all_begins, all_lengths = [np.empty(0)], [np.empty(0)]
    for start, pulse, end in triggers.reshape(-1, 3):
        pulse = pulse if pulse * rate >= 1 else end - start
        if (end - start) * rate >= 1:
            count = min(math.ceil((end - start) / (2 * pulse)), samples)
            all_begins.append(start + 2 * pulse * np.arange(count))
            all_lengths.append(np.minimum(pulse, end - all_begins[-1]))
    begins, lengths = np.concatenate(all_begins), np.rint(np.concatenate(all_lengths) * rate)
    begins, lengths = begins[lengths > 0], lengths[lengths > 0]
    if not begins.size or (np.diff(begins) * rate < lengths[:-1] - 1).any():
        raise wrong("TriggerTime", "triples of start, pulse length and end, one after another")
    if begins.size == 1:
        return UniformTimes(float(begins[0]), rate), samples
    firsts = np.cumsum(lengths) - lengths
    used = firsts < samples
    gated = GatedTimes(firsts[used].astype(np.int64), begins[used], rate)
    return gated, int(min(samples, lengths.sum()))


def _offsets(
    origin: Path | str, reader: ReadAhead, rate: float | None, volts_per_count: float
) -> dict[str, Coordinate]:
    start, stop = (min(round(at * (rate or 0)), reader.samples) for at in _OFFSET_SECONDS)
    if stop - start < 2:
        raise InvalidError(
            f"{origin} has no evenly spaced samples 1 to 11 ms after its start, where the offsets "
            "are measured. Send it as plain signals with --rate HZ."
        )
    volts = reader.read(start, stop).astype(np.float64) * volts_per_count
    return {
        "offset": Coordinate(np.median(volts, axis=1), "V"),
        "offset_deviation": Coordinate(volts.std(axis=1), "V"),
    }


def _major_radii(
    settings: Mapping[str, Attribute], columns: NDArray[Any]
) -> NDArray[np.float64] | None:
    """Where the vacuum field puts the cold resonance of each column's frequency."""
    kiloamps, oscillator = _numbers(settings, "TFcurrent"), _numbers(settings, "LoFreq")
    mode = str(settings.get("Mode", "")).strip("\0 \t\r\n").upper().removesuffix(".0")
    harmonic = _HARMONICS.get(mode or "X")
    if not (harmonic and kiloamps.size and kiloamps[0] and oscillator.size and oscillator[0] > 0):
        return None
    hertz = (oscillator[0] + _FIRST_COLUMN_GHZ + _COLUMN_GHZ * (columns - 1)) * 1e9
    field_by_radius = _MU_0 * _TF_TURNS * abs(kiloamps[0]) * 1e3 / (2 * math.pi)
    return np.asarray(harmonic * _CHARGE_PER_MASS * field_by_radius / (2 * math.pi * hertz))

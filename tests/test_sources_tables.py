"""CSV and its like, laid out as instruments and spreadsheets save them."""

import random
import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fluxline
from fluxline.sources import open_recording
from fluxline.sources.tables import loading, parsing, store
from source_files import read_all, refusal

pytest_plugins = ["source_files"]

TIMES = [-0.001, 0, 0.001, 0.002]
VALUES = [[0.5, -1.25, 1234.5, 0], [3, 4, 5, 6]]
ROWS = "-0.001,0.5,3\n0,-1.25,4\n0.001,1234.5,5\n0.002,0,6\n"
PLAIN = "Time (s),CH1 (V),CH2 (V)\n" + ROWS
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
MILLISECONDS = "-1,0.5,3\n0,-1.25,4\n1,1234.5,5\n2,0,6\n"
LABVIEW = """LabVIEW Measurement\t
Separator\tTab
Decimal_Separator\t,
Date\t2026/03/01
Time\t17:18:18,93894
***End_of_Header***\t
\t
Channels\t2\t\t
Samples\t4\t4\t
Date\t2026/03/01\t2026/03/01\t
Time\t17:18:18,93894\t17:18:18,93894\t
Y_Unit_Label\tV\tV\t
X_Dimension\tTime\tTime\t
X0\t-1,0000000000000000E-3\t-1,0000000000000000E-3\t
Delta_X\t0,001000\t0,001000\t
***End_of_Header***\t\t\t
X_Value\tCH1\tCH2\tComment
""" + ROWS.replace(",", "\t").replace(".", ",")


@pytest.fixture(params=["cell by cell", "pandas"])
def save(request, path, monkeypatch):
    """Each table is read in both ways, the second in blocks of a row or two."""
    if request.param == "pandas":
        monkeypatch.setattr(parsing, "_SMALL_BLOCK", 0)
        monkeypatch.setattr(loading, "_BLOCK_CHARACTERS", 20)

    def write(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return write


SAME_TABLE = {
    "plain": PLAIN,
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac": PLAIN.replace("\n", "\r").rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned": PLAIN.replace(",", "   ").replace("\n", " \n  "),
    "spaces": PLAIN.replace(",", " ,\u00a0"),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN),
    "line break in a name": '"Time\n(s)",CH1 [V],CH2[V]\n' + ROWS,
    "trailing separators": PLAIN.replace("\n", ",\n") + ",,,\n,,,\n",
    "empty rows": PLAIN.replace("4\n", "4\n\n  \n,,\n"),
    "comments": '# 5" probe\n' + PLAIN.replace("4\n", "4\n# gain, changed\n% here\n"),
    "titles": "Shot 18431,,\n,,\nOperator: Kim\n2026-03-01\nGain,10\n\nProbes,,\n" + PLAIN,
    "row of units": "Time,CH1,CH2\ns,V,V\n" + ROWS,
    "numpy.savetxt": "# time CH1(V) CH2(V)\n" + ROWS.replace(",", " "),
    "Fortran": PLAIN.replace("1234.5", "0.12345D+04"),
    "typographic minus": PLAIN.replace("-", "−"),
    "thousands": PLAIN.replace("1234.5", '"1,234.5"'),
    "remarks": PLAIN.replace("\n", ',"a, b"\n'),
    "time last": re.sub(r"(?m)^([^,]*),(.*)$", r"\2,\1", PLAIN),
    "time in ms": "Time/ms,CH1 (V),CH2 (V)\n" + MILLISECONDS,
    "unit of time in a note": "# time unit: ms\nTime,CH1 (V),CH2 (V)\n" + MILLISECONDS,
    "German Excel": "sep=;\n" + GERMAN.replace("Time (s)", "Zeit in s").replace("1234", "1.234"),
    "French Excel": GERMAN.replace("Time", "Temps").replace("1234", "1\u202f234"),
    "decimal commas in quotes": re.sub(r"[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "LabVIEW": LABVIEW.replace("\t4\n", "\t4\tgain up\n"),
    "LabVIEW without times": re.sub(r"(?m)^-?0[,\d]*\t", "\t", LABVIEW),
    "Rigol": "X,CH1,CH2,Start,Increment,\nSequence,V,V,-2.3e-02,1.0e-03,\n"
    + "22,0.5,3,\n23,-1.25,4,\n24,1234.5,5,\n25,0,6,\n",
    "Tektronix MSO": "Model,MSO54\nChannel,CH1,,Channel,CH2\nHorizontal Units,s,,Horizontal Units,s"
    "\nRecord Length,4,,Record Length,4\nVertical Units,V,,Vertical Units,V\n,,\nLabels,,\n"
    "TIME,CH1,CH2\n" + ROWS,
}


@pytest.mark.parametrize("layout", SAME_TABLE)
def test_layouts_of_one_table(save, layout):
    recording, times, signals = read_all(save(SAME_TABLE[layout]))
    (signal,) = recording.signals
    assert (signal.name, signal.channel_names, signal.units) == ("CH", ["CH1", "CH2"], "V")
    assert_array_equal(signals["CH"], np.array(VALUES, float), strict=True)
    assert_allclose(times, TIMES, atol=1e-15)
    assert recording.rate == 1000


@pytest.mark.parametrize(
    ("text", "channels", "units"),
    [
        ("x-axis,1,2\nsecond,Volt,Volt\n" + ROWS, ["1", "2"], "Volt"),
        (
            "Time,Channel A,Channel B\n(ms),(mV),(mV)\n\n" + MILLISECONDS,
            ["Channel A", "Channel B"],
            "mV",
        ),
        (
            "LECROYHDO9404,30152,Waveform\nSegments,1,SegmentSize,4\n"
            "Segment,TrigTime,TimeSinceSegment1\n#1,28-Dec-2020 13:34:10,0\nTime,Ampl1,Ampl2\n"
            + ROWS,
            ["Ampl1", "Ampl2"],
            None,
        ),
        ("Second,Volt,Volt\n" + ROWS, ["Volt_1", "Volt_2"], None),
        ("t,400,500\n" + ROWS, ["400", "500"], None),
    ],
    ids=["Keysight", "PicoScope", "LeCroy", "Siglent", "wavelengths"],
)
def test_other_names_of_channels(save, text, channels, units):
    recording, times, signals = read_all(save(text))
    (signal,) = recording.signals
    assert (signal.channel_names, signal.units) == (channels, units)
    assert_array_equal(signals[signal.name], VALUES)
    assert_array_equal(times, TIMES)


def test_notes_beside_the_data(save):
    notes = ["Record Length,4.0e+00,", "Source,CH2,", "Vertical Units,A,", ",,"]
    lines = (f"{n},  {t:.9f},  {v},\n" for n, t, v in zip(notes, TIMES, VALUES[0], strict=True))
    recording, times, signals = read_all(save("".join(lines)))
    assert_array_equal(signals["CH2"], VALUES[0])
    assert_array_equal(times, TIMES)
    assert (recording.signals[0].units, recording.attrs["Record Length"]) == ("A", 4)
    assert not recording.remarks


def test_notes_become_attributes_and_may_state_the_rate(save):
    notes = "Mirnov coils\nShot;18431\n# Sample rate: 2,5 kHz\nGain;1.000\n"
    recording, times, signals = read_all(save(notes + "Ip (kA);V(out)\n0,5;1\n1,5;2\n"))
    assert recording.attrs == {
        "comment": "Mirnov coils",
        "Shot": 18431,
        "Sample rate": "2.5 kHz",
        "Gain": 1000,
    }
    assert_array_equal(times, [0, 0.0004])
    assert [(each.name, each.units) for each in recording.signals] == [
        ("Ip", "kA"),
        ("V(out)", None),
    ]
    assert_array_equal(signals["Ip"], [0.5, 1.5])


def test_a_table_without_names(save):
    path = save(ROWS)
    assert "--rate HZ or --time column1" in refusal(path)
    _, times, signals = read_all(path, time="column1")
    assert_array_equal(times, TIMES)
    assert_array_equal(signals["column"], VALUES)


@pytest.mark.parametrize(
    ("stamps", "options", "origin"),
    [
        ("2026-03-01T13:00:00.5|2026-03-01 13:00:01", {}, "2026-03-01 00:00:00"),
        ("2026-03-01T22:00:00.5+09:00|2026-03-01T13:00:01 UTC", {}, "2026-03-01 00:00:00 UTC"),
        ("01.03.2026 13:00:00,5|01.03.2026 13:00:01", {}, "2026-03-01 00:00:00"),
        ("2026/03/01;13:00:00.5|2026/03/01;13:00:01", {}, "2026-03-01 00:00:00"),
        ("3/13/2026 1:00:00.5 PM|3/13/2026 1:00:01 PM", {}, "2026-03-13 00:00:00"),
        ("1/3/26 13:00:00.5|1/3/26 13:00:01", {"dates": "dmy"}, "2026-03-01 00:00:00"),
        ("1-Mar-2026 13:00:00.5|1-Mar-2026 13:00:01", {}, "2026-03-01 00:00:00"),
        ("13:00:00.5|13:00:01", {}, "midnight"),
    ],
)
def test_timestamps_count_from_the_first_midnight(save, stamps, options, origin):
    path = save("".join(f"{stamp};{n}\n" for n, stamp in enumerate(stamps.split("|"))))
    recording, times, signals = read_all(path, **options)
    assert_array_equal(times, [46800.5, 46801])
    assert recording.attrs["time_origin"] == origin
    assert_array_equal(*signals.values(), [0, 1])


@pytest.mark.parametrize(
    ("text", "words", "options", "values"),
    [
        ("t;v\n0;7\n1;1,234\n", "line 3: '1,234' .* --decimal", {"decimal": ","}, [7, 1.234]),
        ("t;v\n0;7\n1;1.234\n", "line 3: '1.234' .* --decimal", {"decimal": ","}, [7, 1234]),
        ('t,v\n0,7\n1,"1,234"\n', "line 3: '1,234' .* --decimal", {"decimal": "."}, [7, 1234]),
        ("Rate;1.000 Hz\nt;v\n0;7\n1;8\n", "line 1: '1.000'", {"decimal": ","}, [7, 8]),
        ("Volts\n1,5\n2,25\n", "line 2: '1,5' .* --decimal ,", {"decimal": ","}, [1.5, 2.25]),
        (
            "d,v\n1/2/2026,7\n1/3/2026,8\n",
            "line 2: .*'1/2/2026'.* --dates",
            {"dates": "mdy"},
            [7, 8],
        ),
        ("t,v\n45352.5,7\n45353,8\n", "line 2: '45352.5'.* --time-units d", {}, [7, 8]),
        ("t,v\n00:01,7\n00:02,8\n", "line 2: '00:01'.* --rate", {}, [7, 8]),
        ("t,v\n0,7\n1,8\n", "integers .* --time-units", {}, [7, 8]),
        ("1.5,2.5\nt,v\n0,7\n1,8\n", "line 2: 't'", {"skip_lines": 1}, [7, 8]),
    ],
)
def test_what_is_ambiguous_stops_until_an_option_settles_it(save, text, words, options, values):
    path = save(text)
    assert re.search(words, refusal(path))
    assert_array_equal(*read_all(path, rate=1, **options)[2].values(), values)


def test_a_number_far_down_settles_the_decimal_mark(path):
    path.write_text("a;b\n" + "1;1,234\n" * 40_000 + "1;0,5\n")
    assert_array_equal(read_all(path, rate=1)[2]["b"][[0, -1]], [1.234, 0.5])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN.replace("0.5", "OVER"), "line 2: 'OVER' in column CH1"),
        ("a,b\nOVER,-OVER\nO.L,\n1.5,2.5\n", "line 2: 'OVER' in column a"),
        ("Shot 7\nv\n#DIV/0!\n1.5\n", "line 3: '#DIV/0!' in column v"),
        (PLAIN.replace("-0.001", "about 0"), "line 2: 'about 0' in column Time"),
        (PLAIN.replace("-0.001", "#DIV/0!"), "line 2: '#DIV/0!'"),
        (PLAIN.replace("-1.25", "(1.25)"), "line 3: '(1.25)'"),
        (PLAIN.replace("-1.25", "True"), "line 3: 'True'"),
        (PLAIN.replace("-1.25", "1\0\0"), "line 3: '1\\x00\\x00'"),
        ("t;v\n0,0;1 234,5\n0,1;12,5\n", "line 2: '1 234,5'"),
        (GERMAN.replace("1234,5", "1234.5"), "line 4: '1234.5'"),
        (re.sub(r"(\d)\n", r"\1 V\n", PLAIN), "line 2: '3 V'"),
        (PLAIN.replace("\n0,", "\n,"), "line 3: The row has no time"),
        (PLAIN + "Total,1233.75,18\n", "line 6: 'Total'"),
        ("note,v\nok,1.5\nok,2.5\nTotal,4.0\n", "line 4: 'Total'"),
        (PLAIN + "0.003,1.2", "line 6: The row '0.003,1.2' has 2 of 3 cells"),
        (PLAIN.replace("0.5,3", "0.5"), "line 2: The row '-0.001,0.5' has 2 of 3"),
        (PLAIN.replace("0.5", "0,5") + ROWS, "line 2: The cell '3' lies beyond"),
        (GERMAN.replace(";", ","), "line 1: It has 3 names"),
        (PLAIN + PLAIN, "line 6: 'Time (s)'"),
        ("v\n1.5\n\n2.5\n", "line 3: The row is empty"),
        ("a,b\n1.5,1\n,\n2.5,2\n", "line 3: The row is empty"),
        ("d,v,w\n2026-02-28 10:00,1,ok 1\n2026-02-28 11:00,2-,ok 2\n", "line 3: '2-'"),
        ("d,v\n2026-02-28,1\n2026-02-30,2\n", "line 3: '2026-02-30'"),
        ("Time,CH1\n", "no row of numbers"),
        ("1," * 5000, "over 4,096 cells"),
        ("1" * 1_300_000, "over 1,000,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_line(save, text, words):
    assert words in refusal(save(text))


def test_signal_passes_a_faulty_column_by(save):
    path = save(PLAIN.replace("-1.25", "OVER"))
    assert_array_equal(read_all(path, signals=["CH2"])[2]["CH2"], VALUES[1])
    assert "line 3: 'OVER'" in refusal(path, signals=["CH*"])


def test_missing_cells_are_nan_and_are_reported(save):
    text = "t,a,b,c,note\n0.0,,1,,ok\n0.1,NaN,∞,,ok\n0.2,1,n/a,,5\n0.3,2,-inf,,ok\n0.4,3,1,,ok\n"
    recording, _, signals = read_all(save(text + "0.5,4,1,,ok\n"))
    assert_array_equal(signals["a"], [np.nan, np.nan, 1, 2, 3, 4])
    assert_array_equal(signals["b"], [1, np.inf, np.nan, -np.inf, 1, 1])
    assert recording.remarks == [
        "Column a has no value in 2 cells, first in line 2. NaN is sent for that.",
        "Column b has no value in 1 cell, first in line 4. NaN is sent for that.",
        "Column c is empty, and is not sent.",
        "Column note is text, and is not sent.",
    ]


def test_long_integers_keep_every_digit(save):
    signals = read_all(save(f"t,n\n0.5,1\n1.5,{2**62 + 1}\n"))[2]
    assert signals["n"].tolist() == [1, 2**62 + 1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(save, encoding):
    path = save("Time (µs),T1 (°C)\n0,1\n1,2\n", encoding)
    assert f"--encoding {encoding}" in refusal(path)
    recording, times, _ = read_all(path, encoding=encoding)
    assert (recording.signals[0].units, times[1]) == ("°C", 1e-6)


@pytest.mark.parametrize(
    "option",
    [
        {"encoding": "hex"},
        {"separator": "ab"},
        {"decimal": ";"},
        {"dates": "x"},
        {"skip_lines": -1},
    ],
)
def test_wrong_options(path, option):
    assert refusal(path, **option).startswith(f"--{next(iter(option)).replace('_', '-')}")


def test_pandas_never_changes_the_result_of_a_mangled_table(path, monkeypatch):
    def outcome(small_block):
        monkeypatch.setattr(parsing, "_SMALL_BLOCK", small_block)
        try:
            recording, times, signals = read_all(path, rate=1)
        except fluxline.errors.InvalidError as error:
            return str(error)
        return repr((recording.remarks, times, {k: v.tolist() for k, v in signals.items()}))

    chance = random.Random(0)
    for _ in range(300):
        text = chance.choice(list(SAME_TABLE.values()))
        for _ in range(chance.randint(1, 2)):
            at = len(text) - chance.randrange(45)
            piece = chance.choice(["", *'\n\t ,;.#"-+e1', "NaN", "inf", "e9"])
            text = text[:at] + piece + text[at + chance.randrange(4) :]
        path.write_bytes(text.encode())
        assert outcome(0) == outcome(1000), text


def test_a_large_table_is_exact_and_is_not_held_in_memory(path, monkeypatch):
    import pandas  # noqa: F401  Its own memory must not count.

    monkeypatch.setattr(loading, "_BLOCK_CHARACTERS", 20_000)
    monkeypatch.setattr(parsing, "_SMALL_BLOCK", 0)
    monkeypatch.setattr(store, "_MEMORY_BYTES", 10_000)
    rows = np.random.default_rng(0).standard_normal((100, 8))
    np.savetxt(path, rows, "%.17g", ",")
    path.write_text(path.read_text() * 200)
    tracemalloc.start()
    with open_recording(path, rate=1) as recording:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_array_equal(recording.signals[0].read(0, 20_000), np.tile(rows.T, 200))
    assert peak < path.stat().st_size


def test_the_command_sends_a_spreadsheet(cli, tmp_path):
    (tmp_path / "scope.csv").write_text("Messung 7\n" + GERMAN.replace("(V)", "(µV)"), "cp1252")
    cli("send", tmp_path / "scope.csv", tmp_path / "run", "--encoding", "cp1252", "--chunk", 3)
    run = fluxline.open(tmp_path / "run")
    assert_array_equal(run["CH"].sel(channel="CH1"), VALUES[0])
    assert (run["CH"].units, run.attrs["comment"]) == ("µV", "Messung 7")

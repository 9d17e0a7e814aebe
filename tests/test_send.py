"""`fluxline send`: files through a real hub, read back by Fluxline and by stock tools."""

import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fluxline
from fluxline.errors import InvalidError, NotFoundError
from fluxline.sources import open_recording, streaming
from processes import FLUXLINE, wait_for
from shots import read_with_stock_tools, refusal

TIME = 2 + np.arange(2500) / 1000
DATA = np.random.default_rng(0).standard_normal((3, 2500)).astype("f4")
NAMES = ["GT1203", "GT1204", "[b]µ$x$"]


@pytest.fixture
def shot(tmp_path):
    path = tmp_path / "shot.h5"
    with h5py.File(path, "w") as file:
        file.attrs["shot"] = 18431
        file["time"] = TIME
        file["voltage"] = DATA.T.astype(">f4")
        file["voltage"].attrs.update(units="V", channels=NAMES)
    return path


def send_arrays(tmp_path, arrays, **options):
    np.savez(tmp_path / "shot.npz", **arrays)
    with open_recording(tmp_path / "shot.npz") as recording:
        streaming.stream(recording, tmp_path / "run", **options)
    return fluxline.open(tmp_path / "run")


@contextmanager
def sending_slowly(shot, target):
    """A `send` that has landed some of its 250 steps, and would need 250 s for all."""
    command = [FLUXLINE, "send", shot, target, "--chunk", "10", "--speed", "0.01"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sender:
        try:
            wait_for(lambda: has_steps(target) or sender.poll() is not None)
            assert sender.poll() is None, sender.stderr.read()
            yield sender
        finally:
            sender.kill()


def has_steps(target):
    with suppress(NotFoundError):
        return len(fluxline.open(target).steps) > 0


def test_chunks_read_back_as_one_series(hub, cli, shot):
    done = cli("send", shot, f"{hub.url}/shot", "--chunk", "1000")
    assert "voltage (3 channels, 2,500 samples at 1,000 Hz)" in done.stdout
    assert "3 steps" in done.stdout

    run = fluxline.open(f"{hub.url}/shot")
    assert run.state == "closed"
    assert_array_equal(run.times, TIME[::1000])
    assert (run.attrs["shot"], run.attrs["source_file"]) == (18431, "shot.h5")
    voltage = run["voltage"]
    assert (voltage.units, voltage.attrs["sample_rate"]) == ("V", 1000)
    assert_array_equal(voltage.sel(), DATA)
    series = voltage.sel(time=slice(TIME[900], TIME[2400]), channel=NAMES[2])
    assert_array_equal(series, DATA[2, 900:2401])
    assert_array_equal(series.time, TIME[900:2401])


@pytest.mark.parametrize("chunk", [500, 1000])
def test_stock_tools_read_the_full_chunks(hub, cli, shot, chunk):
    cli("send", shot, f"{hub.url}/shot", "--chunk", str(chunk))
    stock = read_with_stock_tools(hub.root / "shot" / fluxline.open(f"{hub.url}/shot").launch)
    full = 2500 // chunk
    assert_array_equal(np.hstack(stock.voltage.values[:full]), DATA[:, : full * chunk])
    assert list(stock.channel.values) == NAMES


def test_killed_send_is_resumed(hub, cli, shot):
    target = f"{hub.url}/shot"
    with sending_slowly(shot, target):
        launch = fluxline.open(target).launch
    assert "Resuming" in cli("send", shot, target, "--chunk", "10").stderr

    run = fluxline.open(target)
    assert (run.launch, run.state) == (launch, "closed")
    assert list(run.steps) == list(range(250))
    assert_array_equal(run["voltage"].sel(), DATA)
    assert run["voltage"].units == "V"


def test_changed_file_is_sent_afresh_after_an_interruption(cli, shot, tmp_path):
    target = tmp_path / "run"
    with sending_slowly(shot, target) as sender:
        sender.send_signal(signal.SIGTERM)
        said = sender.communicate()[1]
    assert "The same command goes on" in said
    assert "Traceback" not in said
    interrupted = fluxline.open(target)
    assert interrupted.state == "open"

    with h5py.File(shot, "r+") as file:
        file["voltage"][...] = -DATA.T
    assert "Resuming" not in cli("send", shot, target, "--chunk", "10").stderr
    run = fluxline.open(target)
    assert run.launch != interrupted.launch
    assert_array_equal(run["voltage"].sel(), -DATA)


def test_pace_holds_a_chunk_until_its_last_sample(tmp_path, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds
            time.sleep(0.001)

    clock, sent_at = Clock(), []
    monkeypatch.setattr(streaming, "time", clock)
    options = {"chunk": 1000, "speed": 0.5, "advance": lambda *_: sent_at.append(clock.now)}
    send_arrays(tmp_path, {"t": TIME, "v": DATA}, **options)
    assert sent_at[:3] == pytest.approx([1.998, 3.998, 4.998])


def test_default_chunk_is_bounded_in_samples_and_bytes(tmp_path, monkeypatch):
    arrays = {"t": np.arange(10_001) / 1e3, "v": np.zeros((3, 10_001), "f4")}
    assert send_arrays(tmp_path, arrays).step(0)["v"].shape == (3, 10_000)
    monkeypatch.setattr(streaming, "_CHUNK_BYTES", 20_000)
    assert send_arrays(tmp_path, arrays).step(0)["v"].shape == (3, 1000)


def test_signals_with_other_channels_get_other_dimensions(tmp_path):
    arrays = {"a": DATA, "b": DATA, "c": DATA[:2], "d": np.stack([DATA, DATA]), "step": DATA[0]}
    run = send_arrays(tmp_path, {"t": TIME, **arrays})
    assert {name: run.step(0)[name].dims[:-1] for name in ("a", "b", "c", "d", "step_signal")} == {
        "a": ("channel",),
        "b": ("channel",),
        "c": ("c_channel",),
        "d": ("channel_0", "channel_1"),
        "step_signal": (),
    }
    assert_array_equal(run["d"].sel(channel_0=1, channel_1=2), DATA[2])


def test_labels_of_an_earlier_file_do_not_linger(tmp_path):
    send_arrays(tmp_path, {"t": TIME, "v": DATA, "channels": NAMES})
    assert list(send_arrays(tmp_path, {"t": TIME, "v": DATA})["channel"][...]) == [0, 1, 2]


def test_uneven_times_are_kept_and_get_no_rate(tmp_path):
    run = send_arrays(tmp_path, {"t": TIME**2, "v": DATA}, chunk=999)
    assert "sample_rate" not in run["v"].attrs
    assert_array_equal(run["v"].sel().time, TIME**2)


def test_awkward_attributes_do_not_stop_the_signal(shot, tmp_path):
    with h5py.File(shot, "r+") as file:
        file["voltage"].attrs.update({"sample_rate": 1, "two\nlines": 1j})
    said = []
    with open_recording(shot) as recording:
        huge = {"log": "x" * (2 << 20)}
        streaming.stream(recording, tmp_path / "run", attrs=huge, say=said.append)
    attrs = fluxline.open(tmp_path / "run")["voltage"].attrs
    assert (attrs["sample_rate"], attrs["file_sample_rate"], attrs["two_lines"]) == (1000, 1, 1j)
    assert "The attribute log is not sent" in said[0]


def test_arrays_left_out_are_named(cli, tmp_path):
    np.savez(tmp_path / "shot.npz", t=TIME, v=DATA, w=DATA)
    done = cli("send", tmp_path / "shot.npz", tmp_path / "run", "--signal", "v")
    assert "Not sent from the file:\n  w  (3, 2500) float32" in done.stderr


@pytest.mark.parametrize("option", [{"chunk": 0}, {"speed": 0}, {"speed": float("nan")}])
def test_wrong_options_write_nothing(tmp_path, option):
    with pytest.raises(InvalidError, match=f"--{next(iter(option))} must be"):
        send_arrays(tmp_path, {"t": TIME, "v": DATA}, **option)
    assert not (tmp_path / "run").exists()


def test_errors_name_the_remedy(cli, shot, tmp_path):
    np.save(tmp_path / "bare.npy", DATA)
    run = tmp_path / "run"
    assert "Check the path" in refusal(cli, "send", tmp_path / "absent.h5", run)
    assert "--rate HZ" in refusal(cli, "send", tmp_path / "bare.npy", run)
    assert "200 MB" in refusal(cli, "send", shot, run, "--rate-limit", "fast")

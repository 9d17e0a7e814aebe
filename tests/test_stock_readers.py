"""What lands is plain HDF5: h5py, h5dump and xarray read it without Fluxline."""

import shutil
import subprocess

import h5py
import numpy as np
import pytest
import xarray

import fluxline
from samples import VALUES, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:In a future version of xarray")


def segments(folder):
    return sorted(folder.glob("*/*.h5"))


def write_particle_run(target, size, steps=6):
    mesh = np.random.default_rng(1).random((size, 5))
    with fluxline.Writer(target, attrs={"code": "pic"}) as out:
        out.put("R", mesh, dims=("r", "theta"), units="m", static=True)
        out.put("Z", -mesh, dims=("r", "theta"), units="m", static=True)
        out.put("theta", np.arange(5.0), static=True)
        for step in range(steps):
            out.put("phi", mesh * step, dims=("r", "theta"), coords=("R", "Z"), units="V")
            out.put("x", np.arange(10.0 + step), dims=("particle",))
            out.put("label", f"step {step}")
            if step % 2:
                out.put("odd", step)
            out.end_step(time=step / 2, step=step * 10)
            if step != 3:
                out.flush()
    return mesh


def test_h5py_reads_every_kind_of_value(place):
    target, folder = place
    with fluxline.Writer(target, attrs={"title": "ü", "CLASS": 3}) as out:
        for name, value in VALUES.items():
            out.put(name, value)
        out.end_step()
    renamed = {"a/b%2F": "a%2Fb%252F"} | {
        name: name + "_" for name in ("time", "time_", "step", ".", "_fluxline")
    }
    with h5py.File(segments(folder)[0]) as file:
        assert (file.attrs["title"], file.attrs["CLASS_"]) == ("ü", 3)
        for name, value in VALUES.items():
            dataset = file[renamed.get(name, name)]
            if np.asarray(value).dtype.kind == "U":
                assert dataset.asstr()[...].tolist() == [np.asarray(value).tolist()]
            else:
                assert_same(dataset[...][0, ...], value)
            assert all(len(dim) == 1 for dim in dataset.dims)
    dataset = xarray.open_mfdataset(segments(folder), engine="h5netcdf")
    np.testing.assert_array_equal(dataset["type c8"][0], VALUES["type c8"])
    assert dataset["texts"].values.tolist() == [VALUES["texts"].tolist()]


@pytest.mark.parametrize("size", [4, 70_001], ids=["small", "large"])
def test_xarray_joins_a_run_with_a_mesh_and_particles(place, size):
    target, folder = place
    mesh = write_particle_run(target, size)
    dataset = xarray.open_mfdataset(segments(folder), engine="h5netcdf")
    assert dataset["step"].values.tolist() == [0, 10, 20, 30, 40, 50]
    assert dataset["time"].values.tolist() == [0, 0.5, 1, 1.5, 2, 2.5]
    assert (dataset["phi"].dims, dataset["phi"].attrs["units"]) == (("step", "r", "theta"), "V")
    np.testing.assert_array_equal(dataset["phi"], mesh * np.arange(6)[:, None, None])
    np.testing.assert_array_equal(dataset["phi"].sel(theta=2.0)["R"], mesh[:, 2])
    assert dataset["label"].values.tolist() == [f"step {step}" for step in range(6)]

    counts = {}
    for path in segments(folder):
        with h5py.File(path) as file:
            for group in (file, *(g for g in file.values() if isinstance(g, h5py.Group))):
                if "x" in group:
                    counts |= dict(zip(group["step"][:], map(len, group["x"][:]), strict=True))
    assert counts == {step * 10: 10 + step for step in range(6)}


@pytest.mark.skipif(not shutil.which("h5dump"), reason="needs h5dump (hdf5-tools)")
def test_h5dump_reads_everything(tmp_path):
    write_particle_run(tmp_path / "particles", 70_001)
    with fluxline.Writer(tmp_path / "values") as out:
        for name, value in VALUES.items():
            out.put(name, value)
        out.end_step()
    for path in segments(tmp_path / "particles"):
        subprocess.run(["h5dump", "-A", path], check=True, capture_output=True)
    dump = subprocess.run(["h5dump", *segments(tmp_path / "values")], capture_output=True)
    assert (dump.returncode, dump.stderr) == (0, b"")
    last = ["h5dump", "-d", "phi", "-s", "0,70000,0", "-c", "1,1,1", "-m", "%.17g"]
    path = segments(tmp_path / "particles")[-1]
    with h5py.File(path) as file:
        expected = f"{file['phi'][0, 70000, 0]:.17g}"
    assert expected in subprocess.run([*last, path], capture_output=True, text=True).stdout


def test_export_joins_launches_into_one_file(target, tmp_path, cli):
    mesh = write_particle_run(target, 4)
    with fluxline.Writer(target) as out:
        for step in (40, 60):
            out.put("phi", -mesh, dims=("r", "theta"), coords=("R", "Z"), units="V")
            out.end_step(time=step / 20, step=step)
    cli("export", target, tmp_path / "run.h5")
    dataset = xarray.open_dataset(tmp_path / "run.h5", engine="h5netcdf")
    assert dataset["step"].values.tolist() == [0, 10, 20, 30, 40, 60]
    np.testing.assert_array_equal(dataset["phi"][3:], [mesh * 3, -mesh, -mesh])
    np.testing.assert_array_equal(dataset["R"], mesh)
    particles = xarray.open_dataset(tmp_path / "run.h5", engine="h5netcdf", group="from_step_20")
    assert particles["x"].shape == (1, 12)
    assert "never overwritten" in cli("export", target, tmp_path / "run.h5", check=False).stderr


def test_segments_copied_alone_still_open(tmp_path):
    mesh = write_particle_run(tmp_path / "run", 4)
    for roster in tmp_path.glob("run/*/*.roster"):
        roster.unlink()
    np.testing.assert_array_equal(fluxline.open(tmp_path / "run")["phi"][2], mesh * 2)

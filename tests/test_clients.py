# ruff: noqa: F401, F811
"""xarray and curl as clients of files and runs."""

import io
import json
import pickle
import re
import shutil
import subprocess
import tomllib
from contextlib import closing

import h5py
import numpy as np
import pytest
import xarray

import fluxline
from fluxline.errors import ConflictError
from fluxline.xarray_backend import Backend
from trees import CUBE, requests, served, shared_hub, write


def test_xarray_reads_netcdf_as_its_own_engine_does(served, shared_hub):
    folder, url = served
    days = np.arange("2020-01-01", "2020-01-14", dtype="M8[D]")
    coords = {"time": days, "r": np.arange(40.0), "Z": (("r", "n"), CUBE[0])}
    variables = {
        "packed": (("time", "r", "n"), np.where(CUBE > 45, np.nan, CUBE), {"units": "V"}),
        "name": ("n", [f"é{n}" for n in range(37)]),
        "scalar": 2,
    }
    written = xarray.Dataset(variables, coords, {"title": "test", "levels": [1, 2]})
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "zlib": True}
    encoding = {"packed": packing | {"chunksizes": (5, 40, 10)}}
    written.to_netcdf(folder / "f.nc", engine="h5netcdf", encoding=encoding)
    written[["scalar"]].to_netcdf(folder / "f.nc", "a", engine="h5netcdf", group="inner")
    with xarray.open_datatree(folder / "f.nc", engine="h5netcdf") as theirs:
        for target in (folder / "f.nc", f"{url}/f.nc"):
            with xarray.open_datatree(target, engine=Backend) as ours:
                xarray.testing.assert_identical(ours, theirs)
        lazy = xarray.open_dataset(f"{url}/f.nc", engine=Backend, chunks={}, drop_variables="name")
        assert lazy.packed.data.chunksize == (5, 40, 10) and "name" not in lazy
        before = requests(shared_hub)
        part = lazy.packed.isel(time=[7, 1, 7], r=slice(None, None, -3), n=4)
        assert requests(shared_hub) == before
        expected = theirs["packed"].isel(time=[7, 1, 7], r=slice(None, None, -3), n=4)
        xarray.testing.assert_identical(pickle.loads(pickle.dumps(part)).compute(), expected)


def test_xarray_names_the_axes_of_plain_hdf5(served, shared_hub):
    url = f"{shared_hub.url}/zoo.h5"
    stored = xarray.open_dataset(url, engine=Backend, group="stored")
    assert dict(stored.sizes) == {"phony_dim_0": 13, "phony_dim_1": 40, "phony_dim_2": 37}
    np.testing.assert_array_equal(stored.gzip[[3, 1], 2, [9, 0]], CUBE[[3, 1], 2][:, [9, 0]])
    assert (
        xarray.open_dataset(url, engine=Backend, group="shot").signal.sel(channel="c")[1] == 20_001
    )
    assert xarray.open_dataset(url, engine=Backend, group="types").load().word == "wörd"


def test_xarray_does_not_join_two_versions_of_a_file(served):
    folder, url = served
    lazy = xarray.open_dataset(f"{url}/{write(folder / 'f.h5', x=[1, 1]).name}", engine=Backend)
    assert lazy.x[0] == 1
    write(folder / "f.h5", x=[2, 2])
    with pytest.raises(ConflictError, match="open it again"):
        lazy.x[1].load()


@pytest.fixture
def run(served):
    with fluxline.Writer(served[0] / "run", attrs={"code": "test"}) as out:
        out.put("r", np.arange(40) / 4, dims=("r",), units="m", static=True)
        for n, plane in enumerate(CUBE):
            out.put("phi", plane, dims=("r", "theta"), units="V")
            out.put("growing", np.zeros(n))
            if n % 4 == 0:
                out.put("rare", n)
            out.end_step(step=10 * n, time=n / 2)
    return f"{served[1]}/run"


def test_xarray_reads_runs(run):
    with pytest.warns(UserWarning, match="'growing' changes its shape"):
        dataset = xarray.open_dataset(run, engine=Backend, chunks={"step": 4})
    assert dataset.phi.dims == ("step", "r", "theta") and dataset.attrs == {"code": "test"}
    assert dataset.time[3] == 1.5 and dataset.rare.sel(rare_step=80) == 8
    mean = pickle.loads(pickle.dumps(dataset.phi.sel(r=0.5).mean("step")))
    np.testing.assert_allclose(mean, CUBE[:, 2].mean(0), 1e-6)


def test_xarray_joins_a_signal_that_was_sent_in_chunks(tmp_path):
    signal = np.arange(50).reshape(2, 25)
    with fluxline.Writer(tmp_path / "run") as out:
        for start in range(0, 25, 10):
            out.put("time", np.arange(25)[start : start + 10] / 10, dims=("time",))
            out.put("v", signal[:, start : start + 10], dims=("channel", "time"))
            out.end_step()
    assert Backend().guess_can_open(tmp_path / "run") and not Backend().guess_can_open(tmp_path)
    dataset = xarray.open_dataset(tmp_path / "run", engine=Backend)
    np.testing.assert_array_equal(dataset.v.sel(time=slice(0.8, 2.2, 3)), signal[:, 8:23:3])
    np.testing.assert_array_equal(dataset.v, signal)


@pytest.fixture
def curl(shared_hub, served):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    invite = tomllib.loads(shared_hub.invite.read_text())

    def get(route, *options, pin=invite["pin"]):
        command = ["curl", "-sgk", "--pinnedpubkey", pin, "--oauth2-bearer", invite["token"]]
        command += ["-w", "%{stderr}%{http_code}", *options, f"{shared_hub.url}/v1/{route}"]
        done = subprocess.run(command, capture_output=True)
        return int(done.stderr), done.stdout

    return get


def test_curl_reads_npy_and_json(curl, served, run):
    def npy(route):
        return np.load(io.BytesIO(curl(f"data/{route}")[1]))

    def answer(route):
        return json.loads(curl(route)[1])

    np.testing.assert_array_equal(
        npy("zoo.h5?name=stored/gzip&slice=-1,::2,[3,5]"), CUBE[-1, ::2][:, [3, 5]]
    )
    np.testing.assert_array_equal(npy("zoo.h5?name=stored/lzf&slice=...,4"), CUBE[..., 4])
    assert npy("zoo.h5?name=shot/signal&slice=1&time=0.002:0.004").tolist() == [10002, 10003, 10004]
    assert npy("zoo.h5?name=types/texts&slice=:,0").tolist() == ["a", "é"]
    assert npy("zoo.h5?name=types/records&fields=a")["a"].tolist() == list(range(9))
    assert npy("zoo.h5?name=types/scalar") == 2.5 and npy("zoo.h5?name=types/empty").shape == (0, 3)
    own = served[0].name
    np.testing.assert_array_equal(npy(f"{own}/run?name=phi&time=1:2"), CUBE[2:5])
    large = np.arange(2_400_000.0).reshape(2, 1_200_000)
    write(served[0] / "large.h5", x=large)
    np.testing.assert_array_equal(npy(f"{own}/large.h5?name=x"), large)

    ragged = answer("data/zoo.h5?name=types/ragged&slice=2&format=json")
    assert ragged == {"name": "n2", "list": [0, 1], "n": 2}
    records = answer("data/zoo.h5?name=types/records&slice=1:3&format=json")
    assert records == [{"a": n, "b": [n, -n], "c": "xy"} for n in (1, 2)]
    info = answer("info/zoo.h5?depth=32")
    assert info["attrs"]["nan"] == ["NaN", 0] and info["attrs"]["title"] == "Zoo é"
    assert answer("info/zoo.h5?name=shot/signal")["dims"] == ["channel", "time"]
    assert answer(f"info/{own}/run?depth=1")["members"][:2] == ["step", "time"]
    assert answer("search/zoo.h5?attr=units=s") == ["/shot/time"]
    assert [file["path"] for file in answer(f"files/{own}")] == ["large.h5"]


def test_curl_is_told_what_is_wrong(curl):
    for query, status, complaint in [
        ("name=absent", 404, "has no /absent"),
        ("name=stored", 400, "give a dataset"),
        ("name=stored/gzip&slice=13", 400, "out of bounds"),
        ("name=stored/gzip&slice=::0", 400, "zero"),
        ("name=stored/gzip&slice=::-1", 400, "must rise"),
        ("name=stored/gzip&slice=1;2", 400, "cannot read the slice"),
        ("name=stored/gzip&fromat=json", 400, "no 'fromat'"),
        ("name=types/ragged", 400, "add format=json"),
    ]:
        got, body = curl(f"data/zoo.h5?{query}")
        assert got == status and complaint in json.loads(body)["message"], body
    assert curl("info/zoo.h5", pin="sha256//" + "A" * 43 + "=") == (0, b"")


def test_curl_fetches_ranges_of_a_file_while_it_is_unchanged(curl, shared_hub):
    whole = (shared_hub.root / "zoo.h5").read_bytes()
    assert curl("bytes/zoo.h5") == (200, whole)
    tag = re.search(r'etag: (".*")', curl("bytes/zoo.h5", "-I")[1].decode())[1]
    assert curl("bytes/zoo.h5", "-r", "512-519", "-H", f"If-Match: {tag}") == (206, whole[512:520])
    assert curl("bytes/zoo.h5", "-r", "-9") == (206, whole[-9:])
    assert curl("bytes/zoo.h5", "-r", f"{len(whole)}-")[0] == 416
    assert curl("bytes/zoo.h5", "-H", 'If-Match: "old"') == (412, b"")
    assert curl("bytes/zoo.h5", "-r", "5-", "-H", 'If-Range: "old"') == (200, whole)
    assert curl("bytes/zoo.h5", "-H", f'If-None-Match: "old", W/{tag}') == (304, b"")
    assert curl("bytes/zoo.h5", "-X", "DELETE")[0] == 405


def test_a_large_reply_stays_with_its_step_while_the_run_grows(served, shared_hub):
    folder, _ = served
    token = tomllib.loads(shared_hub.invite.read_text())["token"]
    with fluxline.Writer(folder / "run") as out, closing(shared_hub.connect()) as connection:

        def add_step(value):
            out.put("x", np.full(60 << 20, value, "u1"))
            out.end_step()
            out.flush()

        add_step(1)
        route = f"/v1/data/{folder.name}/run?name=x&slice=-1"
        connection.request("GET", route, headers={"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        add_step(2)
        assert np.load(io.BytesIO(reply.read())).max() == 1
    shutil.rmtree(folder / "run")


def test_every_route_in_the_openapi_description_answers(curl, shared_hub):
    paths = json.loads(curl("openapi.json")[1])["paths"]
    assert len(paths) == 5
    for path in paths:
        route = path.replace("{path}", "" if "files" in path else "zoo.h5")
        assert curl(route.removeprefix("/v1/") + "?name=types/scalar")[0] == 200
        assert shared_hub.request(route, token="")[0] == 401


def test_a_reduced_variable_is_labelled_by_its_own_part_of_the_coordinates(tmp_path):
    r, height = np.arange(40) / 4, CUBE[1]
    reduce = {"phi": {"stride": [3, 2], "region": [(6, 30), (0, 37)]}}
    with fluxline.Writer(tmp_path / "run", reduce=reduce) as out:
        out.put("r", r, dims=("r",), static=True)
        out.put("Z", height, dims=("r", "theta"), static=True)
        out.put("phi", CUBE[0], dims=("r", "theta"), coords=("Z",))
        out.end_step()
    part = fluxline.open(tmp_path / "run")["phi"].sel(step=0, r=slice(2, 4))
    np.testing.assert_array_equal(part, CUBE[0, 9:17:3, ::2])
    np.testing.assert_array_equal(part.r, r[9:17:3])
    np.testing.assert_array_equal(part.Z, height[9:17:3, ::2])
    lazy = xarray.open_dataset(tmp_path / "run", engine=Backend)
    np.testing.assert_array_equal(lazy.phi.sel(phi_r=slice(2, 4))[0], part)

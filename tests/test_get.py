"""`fluxline get`: files, trees, runs and slices, whole or after an interruption."""

import errno

import h5py
import numpy as np
import pytest
import xarray

import fluxline
from fluxline import pieces
from fluxline.errors import ConflictError, FluxlineError
from fluxline.fetching import cuts, files, runs
from fluxline.fetching.fetch import Part, fetch
from fluxline.mds import to_hdf5
from mds_shots import CUBE, IP, TIMES, TREE

ENGINE = "h5netcdf"
FIELD = np.random.default_rng(0).normal(size=(20, 30, 40))
CHUNKS = np.arange(3 * 1000, dtype="i2").reshape(3, 1000)
LOG = ["é" * n for n in range(20)]


@pytest.fixture(scope="module", autouse=True)
def contents(running_hub):
    with h5py.File(running_hub.root / "field.h5", "w") as file:
        file["phi"], file["time"], file["words"] = FIELD, np.arange(20) / 4, ["é", "b"]
        file["phi"].attrs["units"] = "V"
        file["time"].make_scale("time")
        file["log"], file["log"].attrs["by"] = np.array(LOG, h5py.string_dtype()), "operator"
        file["log"].dims[0].attach_scale(file["time"])
        file.create_dataset("lists", (40,), h5py.vlen_dtype("i2"))[5] = [1, 2]
        file["word"], file["refs"] = "one", np.array([file["phi"].ref], h5py.ref_dtype)
        file["phi"].dims[0].attach_scale(file["time"])
    with fluxline.Writer(running_hub.root / "sim", attrs={"code": "gtc"}) as out:
        for n, plane in enumerate(FIELD):
            if n % 12 == 0:
                out.put("x", np.arange(40.0) + n, dims=("x",), units="m", static=True)
            out.put("phi", plane, dims=("y", "x"), units="V", attrs={"kind": "potential"})
            out.put("particles", np.arange(n))
            out.put("holed", np.ones(2), shape=(5,), start=(n % 3,))
            out.put("remark", f"step {n}")
            out.end_step(time=n / 4, step=10 * n)
    with fluxline.Writer(running_hub.root / "shot") as out:
        out.put("channel", ["a", "b", "c"], dims=("channel",), static=True)
        for start in range(0, 1000, 100):
            out.put("v", CHUNKS[:, start : start + 100], dims=("channel", "time"))
            out.put("time", TIMES[start : start + 100], dims=("time",), units="s")
            out.end_step()


@pytest.fixture
def small_pieces(monkeypatch):
    for module in (pieces, cuts, files, runs, to_hdf5):
        monkeypatch.setattr(module, "PIECE_BYTES", 1000)


def interrupted_and_resumed(url, path, part=None):
    """Returns how much the second try found done, as a share of the whole."""
    first, second, said = [], [], []

    def interrupt(done, total):
        first.append(done)
        if done > total / 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch(url, path, part or Part(), advance=interrupt)
    assert not path.is_file()
    fetch(url, path, part or Part(), say=said.append, advance=lambda *report: second.append(report))
    assert said[0].startswith("Going on") and [*path.parent.glob("*.part*")] == []
    return second[0][0] / second[0][1]


def assert_same_run(copy, original):
    copy, original = fluxline.open(copy), fluxline.open(original)
    assert np.array_equal(copy.steps, original.steps) and np.array_equal(copy.times, original.times)
    assert (copy.attrs, copy.state) == (original.attrs, original.state)
    for number in original.steps:
        ours, theirs = copy.step(number), original.step(number)
        assert set(ours) == set(theirs)
        for name, variable in theirs.items():
            fill = "" if variable.dtype.kind == "U" else -1
            assert np.array_equal(ours[name].filled(fill)[...], variable.filled(fill)[...])
            for fact in ("dims", "attrs", "static"):
                assert getattr(ours[name], fact) == getattr(variable, fact)


def test_a_file_arrives_under_its_own_name_and_is_not_overwritten(mds_hub, cli, tmp_path):
    cli("get", f"{mds_hub.url}/field.h5", cwd=tmp_path)
    assert (tmp_path / "field.h5").read_bytes() == (mds_hub.root / "field.h5").read_bytes()
    with pytest.raises(ConflictError, match="--overwrite"):
        fetch(f"{mds_hub.url}/field.h5", tmp_path, Part())


def test_a_file_is_resumed_unless_it_has_changed(mds_hub, small_pieces, tmp_path):
    assert interrupted_and_resumed(f"{mds_hub.url}/field.h5", tmp_path / "a.h5") > 0.3
    assert (tmp_path / "a.h5").read_bytes() == (mds_hub.root / "field.h5").read_bytes()

    def write(value):
        with h5py.File(tmp_path / "new.h5", "w") as file:
            file["x"] = np.full(5000, value)
        (tmp_path / "new.h5").replace(mds_hub.root / "changing.h5")

    write(1)
    with pytest.raises(ConflictError):
        url = f"{mds_hub.url}/changing.h5"
        fetch(url, tmp_path / "b.h5", Part(), advance=lambda done, _: done > 20_000 and write(2))
    fetch(url, tmp_path / "b.h5", Part())
    assert (tmp_path / "b.h5").read_bytes() == (mds_hub.root / "changing.h5").read_bytes()


def test_a_tree_is_resumed(mds, mds_hub, experiment, small_pieces, tmp_path):
    mds.do("TreeSetCurrentShot($, $)", TREE, experiment)
    assert interrupted_and_resumed(mds.url(0), tmp_path / "shot.h5") > 0.3
    assert (
        fetch(f"{mds_hub.trees}/{experiment}", tmp_path, Part()).name == f"{TREE}_{experiment}.h5"
    )
    for path in tmp_path.glob("*.h5"):
        with h5py.File(path) as file:
            assert np.array_equal(file["MAG/IP"], IP) and np.array_equal(file["CUBE"], CUBE)


def test_a_run_is_copied_whole_or_resumed(mds_hub, tmp_path, request):
    fetch(f"{mds_hub.url}/sim", tmp_path / "whole", Part())
    assert_same_run(tmp_path / "whole", mds_hub.root / "sim")
    fetch(f"{mds_hub.url}/sim", tmp_path / "whole", Part())
    assert len(fluxline.open(tmp_path / "whole").launches) == 1
    with pytest.raises(ConflictError, match="holds something else"):
        fetch(f"{mds_hub.url}/shot", tmp_path / "whole", Part())
    request.getfixturevalue("small_pieces")
    assert interrupted_and_resumed(f"{mds_hub.url}/sim", tmp_path / "resumed") > 0.2
    assert_same_run(tmp_path / "resumed", mds_hub.root / "sim")


def test_a_later_get_adds_a_growing_runs_new_steps(mds_hub, tmp_path):
    with fluxline.Writer(url := f"{mds_hub.url}/live") as out:
        for n in range(3):
            out.put("n", n)
            out.end_step(time=n)
            out.flush()
            fetch(url, tmp_path / "live", Part())
            assert fluxline.open(tmp_path / "live").state == "open"
    fetch(url, tmp_path / "live", Part())
    assert_same_run(tmp_path / "live", url)
    assert len(fluxline.open(tmp_path / "live").launches) == 1


def test_a_run_becomes_one_file(mds_hub, tmp_path):
    fetch(f"{mds_hub.url}/shot", tmp_path / "shot.h5", Part())
    with h5py.File(tmp_path / "shot.h5") as file:
        assert np.array_equal(np.hstack(file["v"]), CHUNKS)
    assert not (tmp_path / "shot.h5.part").exists()


@pytest.mark.parametrize("source", ["field.h5", "sim"])
@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("-1, ::-3", np.s_[-1, ::-3]),
        ("2:9,...,5", np.s_[2:9, ..., 5]),
        ("1,2,3", np.s_[1, 2, 3]),
        ("5:2", np.s_[5:2]),
    ],
)
def test_a_slice_by_index_is_numpys(mds_hub, source, text, key, tmp_path):
    fetch(f"{mds_hub.url}/{source}", tmp_path / "a.npy", Part("phi", text))
    assert np.array_equal(np.load(tmp_path / "a.npy"), FIELD[key])
    fetch(f"{mds_hub.url}/{source}", tmp_path / "a.h5", Part("phi", text))
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["phi"][()], FIELD[key]) and file["phi"].attrs["units"] == "V"


@pytest.mark.parametrize(
    ("source", "part", "expected", "times"),
    [
        ("field.h5", Part("phi", "4:9"), FIELD[4:9], np.arange(4, 9) / 4),
        ("field.h5", Part("phi", labels=["time=1:2"]), FIELD[4:9], np.arange(4, 9) / 4),
        ("sim", Part("phi", labels=["time=:1"]), FIELD[:5], np.arange(5) / 4),
        ("shot", Part("v", labels=["time=0.05:", "channel=a,c"]), CHUNKS[::2, 50:], TIMES[50:1000]),
    ],
)
def test_a_slice_is_resumed_and_has_its_times(
    mds_hub, small_pieces, tmp_path, source, part, expected, times
):
    assert interrupted_and_resumed(f"{mds_hub.url}/{source}", tmp_path / "a.h5", part) > 0.3
    with xarray.open_dataset(tmp_path / "a.h5", engine=ENGINE) as got:
        assert np.array_equal(got[part.name], expected) and np.array_equal(got["time"], times)


def test_slices_of_a_tree_of_one_step_and_of_text(mds_hub, experiment, cli, tmp_path):
    url = f"{mds_hub.trees}/{experiment}"
    cli("get", url, "--name", "\\ip", "--sel", "time=0.5:0.6", cwd=tmp_path)
    with h5py.File(tmp_path / "IP.h5") as file:
        assert np.array_equal(file["IP"], IP[500:601]) and file["time"].attrs["units"] == "s"
    fetch(f"{mds_hub.url}/sim", tmp_path / "p.npy", Part("particles", step=50))
    assert np.load(tmp_path / "p.npy").tolist() == [0, 1, 2, 3, 4]
    fetch(f"{mds_hub.url}/field.h5", tmp_path / "w.npy", Part("words"))
    assert np.load(tmp_path / "w.npy").tolist() == ["é", "b"]


@pytest.mark.parametrize("part", [Part("log"), Part("log", labels=["time=0:"])])
def test_text_is_resumed_and_keeps_its_length(mds_hub, small_pieces, monkeypatch, tmp_path, part):
    monkeypatch.setattr(cuts, "PIECE_BYTES", 20)
    for name in "a.npy", "a.h5":
        assert interrupted_and_resumed(f"{mds_hub.url}/field.h5", tmp_path / name, part) > 0.3
    assert np.load(tmp_path / "a.npy").tolist() == LOG
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["log"].asstr()[:].tolist() == LOG and file["log"].attrs["by"] == "operator"


def test_sequences_references_and_one_text_are_fetched(mds_hub, small_pieces, tmp_path):
    def fetched(name, source="field.h5"):
        with h5py.File(fetch(f"{mds_hub.url}/{source}", tmp_path, Part(name))) as file:
            return file[name][()]

    assert [each.tolist() for each in fetched("lists")] == [[]] * 5 + [[1, 2]] + [[]] * 34
    assert fetched("word") == b"one" and fetched("refs").tolist() == [b"/phi"]
    assert fetched("remark", "sim").tolist() == [b"step %d" % n for n in range(20)]


def test_a_slice_is_not_pieced_together_from_two_versions(mds_hub, small_pieces, tmp_path):
    def write(value):
        xarray.Dataset({"x": ("n", np.full(500, value))}).to_netcdf(tmp_path / "new", engine=ENGINE)
        (tmp_path / "new").replace(mds_hub.root / "changing.nc")

    write(1)
    wanted = f"{mds_hub.url}/changing.nc", tmp_path / "x.h5", Part("x")
    with pytest.raises(ConflictError, match="changed while it was copied"):
        fetch(*wanted, advance=lambda done, _: done == 2000 and write(2))
    with xarray.open_dataset(fetch(*wanted), engine=ENGINE) as got:
        # netCDF's stand-in for a dimension is no coordinate.
        assert (got.x == 2).all() and not got.coords


def test_a_full_disk_is_named(mds_hub, monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr("os.posix_fallocate", refuse, raising=False)
    with pytest.raises(FluxlineError, match=r"Cannot write .*a\.npy: No space left"):
        fetch(f"{mds_hub.url}/field.h5", tmp_path / "a.npy", Part("phi"))
    assert not [*tmp_path.glob("a.npy*")]


def test_room_for_an_array_is_made_without_fallocate(mds_hub, monkeypatch, tmp_path):
    monkeypatch.delattr("os.posix_fallocate", raising=False)
    path = fetch(f"{mds_hub.url}/field.h5", tmp_path / "a.npy", Part("phi"))
    assert np.array_equal(np.load(path), FIELD)


@pytest.mark.parametrize(
    ("source", "part", "message"),
    [
        ("sim", Part(None, "1"), "need the --name"),
        ("sim", Part("particles"), "give --step"),
        ("sim", Part("phi", "99"), "beyond the shape"),
        ("sim", Part("phi", "1,2,3,4"), "too many axes"),
        ("sim", Part("phi", "__import__('os')"), "cannot read the slice"),
        ("sim", Part("phi", "::0"), "takes integers"),
        ("sim", Part("phi", labels=["time"]), "--sel takes"),
        ("sim", Part("phi", labels=["time=a:b"]), "takes numbers"),
        ("field.h5", Part("/"), "is no dataset"),
        ("field.h5", Part("phi", step=1), "--step is for runs"),
        ("nothing.h5", Part(), "nothing.h5"),
    ],
)
def test_a_wrong_request_is_named_and_leaves_nothing(mds_hub, tmp_path, source, part, message):
    with pytest.raises(FluxlineError, match=message):
        fetch(f"{mds_hub.url}/{source}", tmp_path / "a.h5", part)
    assert not [*tmp_path.glob("a.h5*")]

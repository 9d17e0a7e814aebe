"""MDSplus's traps, shown with plain mdsthin. They hold the stand-in to the real server."""

import mdsthin
import numpy as np
import pytest

from mds_shots import FRAMES, IP, PROFILE, REAL_SERVER, TIMES, TREE, make_experiment


@pytest.fixture(scope="module")
def site(mds):
    with mds.opened(make_experiment(mds)):
        yield mds


@pytest.mark.skipif(not REAL_SERVER, reason="MDSPLUS_TEST_SERVER names no real MDSplus server")
def test_the_real_server_is_mdsplus():
    with mdsthin.Connection(REAL_SERVER) as connection:
        assert connection.getServerVersion() >= (7,)


def test_get_gives_a_bare_array_and_get_object_fails_on_a_compressed_signal(site):
    assert np.array_equal(site.get("\\IP"), IP)
    assert np.array_equal(site.get("dim_of(\\IP)"), TIMES)
    assert site.get("units_of(\\IP)") == "A"
    site.put("EMPTY", "build_signal($, *, $)", np.zeros(5000, np.int32), np.arange(5000))
    with pytest.raises(mdsthin.MdsException, match="CLASS_CA"):
        site.connection.getObject('getnci("EMPTY", "RECORD")')


def test_dimensions_are_reversed_and_ranges_inclusive_and_clipped(site):
    assert site.get("shape(data(TE))").tolist() == [5, 7]
    assert np.array_equal(site.get("data(TE)[1 : 2, 5 : 99]"), PROFILE[5:, 1:3])


def test_a_time_context_sticks_and_affects_only_segments(site):
    site.get("SetTimeContext($, $)", 0.5, 1.5)
    try:
        assert np.array_equal(site.get("CAMERA"), FRAMES[1:4])
        assert len(site.get("\\IP")) == len(IP)
    finally:
        site.get("SetTimeContext()")


@pytest.mark.parametrize("dtype", [">f8", "?", "f2", "c16"])
def test_mdsthin_sends_nothing_for_some_types(site, dtype):
    assert site.get("kind($)", np.ones(3, dtype)) == 0


def test_text_is_cut_or_fails(site):
    assert site.get("len($)", "a" * 70000) == 70000 - 65536
    with pytest.raises(UnicodeError):
        site.get("LATIN")


def test_names_are_cut_into_twins(site):
    paths = site.get('getnci("***", "FULLPATH")').tolist()
    assert paths.count("\\FLUXTEST::TOP:TEMPERATURE_") == 2


def test_making_a_shot_destroys_the_one_that_was_there(mds):
    number = mds.make({":X": ("NUMERIC", "1")})
    mds.do("TreeOpenNew($, $)", TREE, number)
    mds.do("TreeQuit($, $)", TREE, number)
    with mds.opened(number), pytest.raises(mdsthin.MdsException):
        mds.get("X")

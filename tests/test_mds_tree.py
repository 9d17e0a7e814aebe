"""Reading a tree as a hub's worker does, from the stand-in and from a real server."""

import socket
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fluxline
from fluxline.errors import DeniedError, InvalidError, NotFoundError, UnreachableError
from fluxline.mds import blocks, check_settings, descriptors, open_tree
from fluxline.mds.settings import direct_shot
from fluxline.mds.tree import Tree
from mds_shots import (
    CUBE,
    FRAMES,
    IP,
    PROFILE,
    RADII,
    SIGNAL,
    TIMES,
    TREE,
    make_experiment,
    standin_site,
)

EXPRESSIONS = {
    "ip_ka": 'build_with_units(data(\\IP) / 1000., "kA")',
    "meddler": "_i = 5; _record = 1; _source = 2; SetTimeContext(0., 1.); 3",
    "camera_again": "CAMERA * 1",
}


def opened(site, number, **changes):
    tree = Tree(replace(direct_shot(site.url(number)), **changes))
    tree.version()
    return tree


def read(tree, path):
    node = tree.node(path)
    return tree.read(node, [range(length) for length in node.shape])


@pytest.fixture(scope="module")
def number(mds):
    return make_experiment(mds)


@pytest.fixture(scope="module")
def tree(mds, number):
    with closing(opened(mds, number, expressions=EXPRESSIONS)) as tree:
        yield tree


@pytest.fixture
def site():
    """The stand-in alone, which counts what it is sent."""
    with closing(standin_site()) as site:
        yield site


@pytest.mark.parametrize(
    "path",
    [
        *("/MAG/IP", "/mag/Ip", "/.mag:ip", "/\\ip", "/ip", "/\\PLASMA_current", "/ \\IP "),
        *("/\\top.mag:ip", "/\\FluxTest::TOP.MAG:IP", "/\\fluxtest::ip", "/\\magnetics:ip"),
        "/TE/\\IP",
    ],
)
def test_a_node_is_found_by_path_or_tag_in_any_case(tree, path):
    assert tree.node(path).path == "/MAG/IP"


def test_a_signal_has_its_units_time_base_tags_and_members(tree):
    node = tree.node("/\\ip")
    assert (node.shape, node.dtype, node.dims, node.members) == ((2000,), "f4", ["time"], ["GAIN"])
    assert (node.attrs["units"], node.attrs["mds_tags"]) == ("A", "IP PLASMA_CURRENT")
    assert node.attrs["coils"].tolist() == [3, 4]
    assert np.array_equal(read(tree, "/\\ip"), IP)
    assert np.array_equal(read(tree, node.scales[0][0]), TIMES)
    assert tree.node("/\\ip/@TIME").attrs["units"] == "s"
    assert np.array_equal(read(tree, "/mag/twice"), 2 * IP)


def test_dimensions_label_the_right_axes(tree):
    assert tree.node("/te").dims == ["time", "dim0"]
    assert np.array_equal(read(tree, "/te"), PROFILE)
    assert np.array_equal(read(tree, "/te/@dim0"), RADII)
    assert tree.node("/cube").scales == [[], [], []]
    for path in ("/camera", "/camera_again"):
        assert tree.node(path).dims == ["time", "", ""]
        assert np.array_equal(read(tree, path), FRAMES)
        assert np.array_equal(read(tree, f"{path}/@time"), np.arange(11) / 2)


def test_a_digitisers_clock_is_a_time_base_with_its_unit(mds):
    clock = 'build_dim(build_window(-1, 2, 10.), build_with_units(build_range(*, *, 0.5), "ms"))'
    number = mds.make({":ADC": ("SIGNAL", f"build_signal($, *, {clock})", np.ones(4))})
    with closing(opened(mds, number)) as tree:
        assert read(tree, "/adc/@time").tolist() == [9.5, 10, 10.5, 11]
        assert tree.node("/adc/@time").attrs["units"] == "ms"


def test_a_dimension_of_another_length_is_no_coordinate(tree):
    node = tree.node("/edges")
    assert (node.scales, node.attrs["mds_parts"]) == ([[]], "@dim0")
    assert read(tree, "/edges/@dim0").tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/comment", b"A good shot "),
        ("/names", [b"a", b"bcd"]),
        ("/latin", "µ".encode()),
        ("/modes", [1 + 3j, 2 + 4j]),
        ("/vax", [1.5, -2.0]),
        ("/off", 7),
        ("/\\ip:gain", 2.5),
        ("/mag/field/@error", [0.1, 0.2]),
    ],
)
def test_values_of_every_kind(tree, path, expected):
    assert read(tree, path).tolist() == expected


def test_what_a_node_says_of_itself(tree, number):
    assert tree.node("/").attrs["shot"] == number
    assert tree.node("/mag").attrs["owner"] == "diagnostics group"
    assert tree.node("/mag/field").attrs["mds_help"] == "On the axis"
    assert tree.node("/off").attrs["mds_state"] == "off"
    assert tree.node("/store").kind == "group"
    assert {"TEMPERATURE_", "TEMPERATURE_~2"} < set(tree.node("/").members)


def test_missing_and_broken_nodes_are_errors_that_name_them(tree):
    tree.expect(["/empty", "/broken", "/nothing", "/te"])
    assert "/EMPTY holds no data" in str(tree.node("/empty").error)
    assert "/BROKEN" in str(tree.node("/broken").error)
    assert "UNKNOWN_VAR" in str(tree.node("/broken").error)
    with pytest.raises(NotFoundError, match="closest are TWICE"):
        tree.node("/mag/twyce")
    with pytest.raises(NotFoundError, match="no tag"):
        tree.node("/\\mag")
    with pytest.raises(NotFoundError, match="it has @dim0, @time"):
        tree.node("/te/@radius")


def test_a_published_expression_disturbs_no_other_read(tree):
    tree.version()
    tree.expect(["/meddler", "/camera_again", "/IP_KA"])
    assert read(tree, "/meddler") == 3
    assert np.array_equal(read(tree, "/camera_again"), FRAMES)
    assert np.allclose(read(tree, "/ip_ka"), IP / 1000)
    assert tree.node("/ip_ka").attrs["units"] == "kA"


def picks_along(length):
    indices = st.integers(0, length - 1)
    lists = st.sets(indices, min_size=1).map(lambda chosen: np.array(sorted(chosen)))
    ranges = st.tuples(indices, st.integers(1, length), st.integers(1, length + 2))
    return lists | ranges.map(lambda r: range(r[0], min(r[0] + r[1], length), r[2]))


@settings(max_examples=40)
@given(st.sampled_from([("/cube", CUBE), ("/camera", FRAMES)]), st.integers(0, 4), st.data())
def test_any_slice_is_numpys(tree, case, size, data):
    """With blocks and room so small that every way of reading is taken."""
    path, whole = case
    picks = [data.draw(picks_along(length)) for length in whole.shape]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", 50 * 3**size)
        patch.setattr(blocks, "KEPT_BYTES", 200 * 3**size)
        patch.setattr(blocks, "kept", blocks.Blocks())
        for _ in range(2):
            assert np.array_equal(tree.read(tree.node(path), picks), whole[np.ix_(*picks)])


def test_a_rewritten_or_growing_node_changes_the_version(mds):
    number = mds.make({":X": ("NUMERIC", "$", 1.0), ":LIVE": ("SIGNAL",)})
    with closing(opened(mds, number)) as tree, mds.opened(number):
        first = tree.version()
        assert read(tree, "/x") == 1 and tree.version() == first
        mds.put("X", "$", 2.0)
        assert tree.version() != first and read(tree, "/x") == 2
        for count in (1, 2):
            mds.add_segment("LIVE", np.arange(3.0) + 3 * count, np.full(3, count))
            tree.version()
            assert read(tree, "/live").tolist() == [1, 1, 1, 2, 2, 2][: 3 * count]


def test_shot_0_is_the_current_one_each_time(mds):
    numbers = [mds.make({":X": ("NUMERIC", "$", value)}) for value in (10, 20)]
    with closing(Tree(direct_shot(mds.url(0)))) as tree:
        for number, value in zip(numbers, (10, 20), strict=True):
            mds.do("TreeSetCurrentShot($, $)", TREE, number)
            assert tree.version() is None
            assert (read(tree, "/x"), tree.node("/").attrs["shot"]) == (value, number)


def test_a_tree_without_nodes_and_a_shot_that_is_absent(mds):
    with closing(opened(mds, mds.make({}))) as tree:
        assert tree.node("/").members == []
    with pytest.raises(NotFoundError, match=r"shot 77 of tree fluxtest .* does not exist"):
        opened(mds, 77)


def test_a_hundred_small_signals_take_two_trips_to_the_server(site):
    nodes = {f":S{i}": ("SIGNAL", SIGNAL, IP[:50] + i, "V", TIMES[:50], "s") for i in range(100)}
    with closing(opened(site, site.make(nodes))) as tree:
        before = len(site.standin.expressions)
        tree.version()
        tree.expect([f"/s{i}" for i in range(100)])
        for i in range(100):
            assert np.array_equal(read(tree, f"/s{i}"), IP[:50] + i)
            assert np.array_equal(read(tree, f"/s{i}/@time"), TIMES[:50])
        assert len(site.standin.expressions) - before == 2


def test_a_small_slice_of_a_large_signal_moves_little_and_a_walk_takes_few_trips(site):
    large = np.arange(600 * 1000, dtype=np.float32).reshape(600, 1000)
    with closing(opened(site, site.make({":BIG": ("NUMERIC", "$", large)}))) as tree:
        server, before = site.standin, site.standin.bytes_sent
        node = tree.node("/big")
        assert np.array_equal(tree.read(node, [range(5, 6), range(100)]), large[5:6, :100])
        assert server.bytes_sent - before < 5000
        before = len(server.expressions)
        for row in range(200):
            assert np.array_equal(
                tree.read(node, [range(row, row + 1), range(1000)])[0], large[row]
            )
        assert len(server.expressions) - before == 1


def test_a_clients_text_never_reaches_the_server(site):
    with closing(opened(site, make_experiment(site))) as tree:
        before = len(site.standin.expressions)
        for text in (
            'spawn("id")',
            '\\IP;spawn("id")',
            '`spawn("id")',
            "\\IP*2",
            "***",
            "x" * 10**5,
        ):
            tree.expect([f"/{text}"])
            with pytest.raises(NotFoundError):
                tree.node(f"/{text}")
        assert len(site.standin.expressions) == before and not site.standin.spawned


def test_a_dropped_connection_is_made_again_and_an_absent_server_is_named(site):
    with closing(opened(site, make_experiment(site))) as tree:
        site.numbers.clear()
        site.standin.hang_up()
        tree.version()
        assert np.array_equal(read(tree, "/\\ip"), IP)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        section = {"lab": {"address": f"127.0.0.1:{unheard.getsockname()[1]}", "trees": [TREE]}}
        with pytest.raises(UnreachableError, match="server lab does not answer"):
            open_tree(section, ["lab", TREE, "1"]).version()
    with pytest.raises(DeniedError, match="refuses this user"):
        Tree(direct_shot(f"mdsplus://stranger@{site.address}/{TREE}/1")).version()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([], "out of \\['lab'\\]"),
        (["lab", "secret", "1"], "out of \\['efit'\\]"),
        (["lab", "efit"], "SHOT"),
        (["lab", "efit", "1", "ip"], "SHOT"),
        *((["lab", "efit", shot], "is no shot") for shot in ("1+1", "-2", "4294967297", "٣")),
    ],
)
def test_only_published_trees_and_plain_shot_numbers_are_opened(parts, message):
    with pytest.raises((NotFoundError, InvalidError), match=message):
        open_tree({"Lab": {"address": "127.0.0.1", "trees": ["EFIT"]}}, parts)


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"trees": ["a"]}, "mds.lab.address: Field required"),
        ({"address": "h", "trees": ["a"], "tree": "a"}, "mds.lab.tree: Extra"),
        ({"address": "ssh://-oProxyCommand=x", "trees": ["a"]}, "no server's address"),
        ({"address": "h:99999", "trees": ["a"]}, "no server's address"),
        ({"address": "h", "trees": ["a,b"]}, "must be a letter"),
        ({"address": "h", "trees": ["a"], "expressions": {"b": {"x": "1"}}}, "add 'b'"),
        ({"address": "h", "trees": ["a"], "expressions": {"a": {"x": "1", "X": "2"}}}, "case"),
        ({"address": "h", "trees": ["a"], "expressions": {"a": {"x": "µ"}}}, "ASCII"),
    ],
)
def test_a_wrong_configuration_is_refused_by_name(server, message):
    with pytest.raises(InvalidError, match=message):
        check_settings({"lab": server})


@pytest.mark.parametrize("array", [PROFILE, CUBE, IP, np.array(2.5), np.array(b"text")])
def test_descriptors_agree_with_mdsthins(array):
    from mdsthin import Descriptor

    native = array.item().decode() if array.dtype.kind == "S" else array[()]
    assert np.array_equal(Descriptor.unpack(descriptors.pack(array)).data(), native)
    assert np.array_equal(descriptors.unpack(memoryview(Descriptor(native).pack())), array)


def test_timestamped_segments_that_were_left_unfilled_are_joined(mds, mds_hub, monkeypatch):
    if mds.standin:
        monkeypatch.setattr(mds.standin, "spare_rows", 3)
    with mds.opened(number := mds.make({":LOG": ("SIGNAL",)})):
        for rows in np.split(np.arange(9), [4, 6]):
            mds.add_segment("LOG", rows * 10, rows / 2)
    log = fluxline.open(f"{mds_hub.trees}/{number}")["log"]
    assert log.shape == (9,) and log[5:].tolist() == [2.5, 3, 3.5, 4]


def test_a_segment_whose_index_cannot_be_read_is_not_left_out(mds, mds_hub, monkeypatch):
    with mds.opened(number := mds.make({":LOG": ("SIGNAL",)})):
        for rows in np.split(np.arange(9.0), 3):
            mds.add_segment("LOG", rows, rows / 2)
    if not mds.standin:
        pytest.skip("a real MDSplus server cannot be told to fail")
    monkeypatch.setattr(mds.standin, "unreadable_segment", 1)
    with pytest.raises(fluxline.errors.InvalidError, match="segment 1"):
        fluxline.open(f"{mds_hub.trees}/{number}")["log"][...]

"""Reading signals from IDL save files."""

import pytest
from numpy.testing import assert_array_equal

from source_files import DATA, TIME, read_all, write_idl

pytest_plugins = ["source_files"]


@pytest.mark.parametrize("compress", [False, True])
def test_idl_structure_and_its_copy(path, compress):
    ece = {"time": TIME, "data": DATA}
    write_idl(path, {"ece": ece, "backup": ece}, compress)
    for options in ({}, {"signals": ["BACKUP.DATA"], "time": "Backup.Time"}):
        signals = read_all(path, **options)[2]
        assert list(signals) == ["data"]
        assert_array_equal(signals["data"], DATA)

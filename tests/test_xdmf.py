"""An exported run as VTK's XDMF reader, which is ParaView's, sees it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fluxline
import scenery
from fluxline.errors import ConflictError, InvalidError
from fluxline.view.xdmf import write_xdmf

xdmf = pytest.importorskip("vtkmodules.vtkIOXdmf2")


def exported(target, file):
    (run := fluxline.open(target)).export(file)
    return write_xdmf(run, file)


def read(path, time):
    """The times, and for each array its values, points and grid at one of them."""
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline

    reader = xdmf.vtkXdmfReader()
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    times = reader.GetOutputInformation(0).Get(Pipeline.TIME_STEPS())
    reader.UpdateTimeStep(time)
    found, waiting = {}, [reader.GetOutputDataObject(0)]
    while waiting:
        grid = waiting.pop()
        if grid.IsA("vtkMultiBlockDataSet"):
            waiting += [grid.GetBlock(n) for n in range(grid.GetNumberOfBlocks())]
            continue
        points = np.array([grid.GetPoint(n) for n in range(grid.GetNumberOfPoints())])
        for data in (grid.GetPointData(), grid.GetCellData()):
            for n in range(data.GetNumberOfArrays()):
                found[data.GetArrayName(n)] = vtk_to_numpy(data.GetArray(n)), points, grid
    return times, found


def test_every_kind_of_mesh_is_a_time_series(tmp_path):
    path, left_out = exported(scenery.write_zoo(tmp_path / "zoo"), tmp_path / "a zoo.h5")
    assert left_out == []
    for n in (2, 1):
        times, found = read(path, 0.5 * n)
        expected = scenery.values_at(n)
        assert times == (0, 0.5, 1)
        for name in ("density", "phi", "potential", "flux"):
            assert_array_equal(found[name][0], expected[name].ravel())
        values, (x, y, z) = found["density"][0], found["density"][1].T
        assert_allclose(values, z + 10 * y + 100 * x + n, atol=1e-4)
        x, y, z = found["phi"][1].T.reshape(3, *expected["phi"].shape)
        assert_allclose([np.hypot(x, y)[2], z[2]], [scenery.MAJOR, scenery.HEIGHT], atol=1e-6)
        assert_allclose(np.arctan2(y, x)[:, 0, 0], scenery.ZETA, atol=1e-6)
        _, points, grid = found["potential"]
        assert_array_equal(points[:, :2], scenery.NODES.T)
        cells = [[grid.GetCell(c).GetPointId(k) for k in range(3)] for c in range(4)]
        assert_array_equal(cells, scenery.CELLS)
        assert_array_equal(found["ions 3"][0], expected["ions"][:, 3])
        assert_allclose(found["ions 3"][1], expected["ions"][:, :3], rtol=1e-6)


def test_changing_shapes_moving_meshes_and_odd_names(tmp_path):
    name = "a/b <&> c"
    with fluxline.Writer(tmp_path / "run") as out:
        for n in range(3):
            y, x = np.indices((2 + n // 2, 40)) * (n + 1.0)
            out.put(name, (x + n).astype("i2"))
            out.put("X", x, dims=("j", "i"))
            out.put("Y", y, dims=("j", "i"))
            out.put("moving", x * y, dims=("j", "i"), coords=("X", "Y"))
            out.put("wave", x + 1j)
            out.end_step(step=5 * n)
    path, left_out = exported(tmp_path / "run", tmp_path / "run.h5")
    assert left_out == ["wave"]
    for n in range(3):
        times, found = read(path, 5 * n)
        assert times == (0, 5, 10)
        values, points, _ = found[name]
        assert_array_equal(values, points[:, 0] * (n + 1) + n)
        values, points, _ = found["moving"]
        assert_array_equal(values, points[:, 0] * points[:, 1])
        assert points[:, 0].max() == 39 * (n + 1)
    with pytest.raises(ConflictError, match="exists"):
        write_xdmf(fluxline.open(tmp_path / "run"), tmp_path / "run.h5")


def test_a_run_without_fields_says_so(tmp_path):
    with fluxline.Writer(tmp_path / "run") as out:
        out.put("energy", 1.0)
    with pytest.raises(InvalidError, match="no image"):
        exported(tmp_path / "run", tmp_path / "run.h5")
    assert sorted(path.name for path in tmp_path.glob("run.*")) == ["run.h5"]

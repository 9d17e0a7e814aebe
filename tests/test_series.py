"""Reading a variable through many steps, which goes by stretches and not step by step."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fluxline
from fluxline.errors import DamagedError
from launches import ranks_of


@settings(max_examples=20)
@given(
    ranks=st.sampled_from([1, 3]),
    width=st.sampled_from([1, 40, 1500, 30_000]),
    deflate=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_steps_agree_with_what_was_put(tmp_path_factory, ranks, width, deflate, seed):
    chance, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("run")
    steps = 300 if width < 1000 else 24
    every, rare = chance.normal(size=(2, steps, ranks, width))
    has_rare, numbers = chance.random(steps) < 0.4, np.cumsum(chance.integers(1, 4, steps))
    has_rare[0] = True
    with ranks_of(folder, ranks, reduce={"*": {"deflate": deflate}}) as writers:
        for step, number in enumerate(numbers):
            # Halfway through, the ranks swap their blocks.
            for row, out in enumerate(writers if step < steps // 2 else writers[::-1]):
                block = {"shape": (ranks, width), "start": (row, 0)}
                if has_rare[step]:
                    out.put("rare", rare[step, row, None], **block)
                out.put("every", every[step, row, None], **block)
                out.end_step(step=number)
        for out in writers:
            out.flush()
        np.testing.assert_array_equal(fluxline.open(folder)["every"][...], every)
    run, some = fluxline.open(folder), np.flatnonzero(chance.random(steps) < 0.2)
    for key in (..., np.s_[::7], np.s_[some], np.s_[:, -1, width // 2], np.s_[5:, :, ::3]):
        np.testing.assert_array_equal(run["every"][key], every[key])
    np.testing.assert_array_equal(run["rare"][has_rare], rare[has_rare])
    assert [block.max for block in run["every"].blocks() if block.start[0] == 0] == list(
        every[:, 0].max(axis=1)
    )


def test_damage_to_one_small_step_spares_its_neighbours(tmp_path):
    values = np.arange(1000) + 0.123456789
    with fluxline.Writer(tmp_path / "run") as out:
        for value in values:
            out.put("x", value)
            out.end_step()
    (segment,) = tmp_path.glob("run/*/*.h5")
    segment.write_bytes(segment.read_bytes().replace(values[600].tobytes(), bytes(8)))
    x = fluxline.open(tmp_path / "run")["x"]
    with pytest.raises(DamagedError, match="step 600"):
        x[...]
    np.testing.assert_array_equal(x[np.arange(1000) != 600], np.delete(values, 600))


def test_a_loop_over_a_variable_gives_each_step(tmp_path):
    with fluxline.Writer(tmp_path / "run") as out:
        for step in range(50):
            out.put("x", np.full(9000, step))
            out.put("ragged", np.arange(step))
            out.end_step()
    run = fluxline.open(tmp_path / "run")
    assert [row.sum() for row in run["x"]] == [9000 * step for step in range(50)]
    assert [len(row) for row in run["ragged"]] == list(range(50))


def test_a_variable_that_changes_shape_takes_little_more_room_than_its_values(tmp_path):
    with fluxline.Writer(tmp_path / "run") as out:
        for step in range(100):
            out.put("x", np.zeros(20_000 + step))
            out.end_step()
    assert sum(path.stat().st_size for path in tmp_path.glob("run/*/*")) < 1.25 * 100 * 160_400

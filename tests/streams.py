"""Steps whose values follow from their numbers, for tests of delivery."""

import numpy as np

import fluxline

SMALL, LARGE = 1000, 3_000_000


def values(step, size):
    return np.random.default_rng(step).integers(0, 256, size, dtype="u1")


def put_steps(out, steps, size=SMALL):
    for step in steps:
        out.put("phi", values(step, size))
        out.end_step(step=step)


def write_run(target, steps, size=SMALL, final=True, timeout=None, **options):
    out = fluxline.Writer(target, **options)
    put_steps(out, steps, size)
    out.close(final, timeout)
    return out


def assert_stored(target, steps, size=SMALL):
    """Waits for the run to close, and compares all of it."""
    seen = []
    for step in fluxline.follow(target, timeout=60):
        assert np.array_equal(step["phi"][...], values(step.number, size))
        seen.append(step.number)
    assert seen == list(steps)


def hearing(capfd, text):
    """A condition: that `text` has appeared on standard error."""
    heard = []

    def condition():
        heard.append(capfd.readouterr().err)
        return text in "".join(heard)

    return condition

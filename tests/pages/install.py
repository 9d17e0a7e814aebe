"""docs/install.md: a C and a Fortran program, built with the printed flags and with pkg-config."""

from pathlib import Path

import fluxline


def follow(page):
    installed = page.fixture("installed")
    installed.share_modules(page.setenv)
    for piece in "pip install", "pip wheel":
        page.not_run(piece, "needs a registry and minutes; test_packaging.py builds a wheel")
    page.not_run("pip install dist", "the same")
    page.not_run("make install", "native.py does it, once for all tests")
    (page.folder / ".local").symlink_to(installed.prefix)

    named, version, launch = page.run(until="pkg-config").splitlines()
    assert (named, version) == (f"fluxline {fluxline.__version__}", fluxline.__version__)
    Path("hello-fortran").unlink()
    page.run()
    assert launch.strip() not in ("", page.sh("./hello-fortran").strip())

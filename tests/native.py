"""The installed C library, and programs that are built against it."""

import fcntl
import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from fluxline.cli.flags import PREFIX
from processes import FLUXLINE

ROOT = Path(__file__).parents[1]
LIBRARY = "target/release/libfluxline.so"
SOURCES = ROOT / "tests/programs"
C_FLAGS = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror"]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def finish(process, seconds, input=None):
    """Its output. If it overruns, its descendants are killed too: MPI ranks would spin for ever."""
    try:
        return process.communicate(input, seconds)
    finally:
        kill_tree(process)


def kill_tree(process):
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for each in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def run(*command, status=0, input="", **settings):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*map(str, command)], text=True, **pipes, **settings) as process:
        output = finish(process, 120, input)
    done = subprocess.CompletedProcess(command, process.returncode, *output)
    assert status is None or done.returncode == status, done.stdout + done.stderr
    assert "panicked" not in done.stderr, done.stderr
    return done


def packaged():
    """The C library's folder in the Python package."""
    return PREFIX if PREFIX.is_dir() else pytest.skip("the package has no C library: run pip")


def run_idl(body, folders, place, **settings):
    """Runs statements under GDL as the body of a procedure, and returns the lines printed."""
    share = Path(tool("gdl")).resolve().parents[1] / "share"
    folders = [*folders, *share.glob("g*dl*"), *share.glob("gnudatalanguage")]
    (place / "trial.pro").write_text(
        "pro trial\ncompile_opt idl2\ncatch, failed\nif failed ne 0 then begin\n"
        f"printf, -2, !error_state.msg\nexit, status=1\nendif\n{body}\nend\n"
    )
    settings["GDL_PATH"] = ":".join(f"+{folder}" for folder in folders)
    # With -e in place of its input, GDL leaves at an error even if that is caught.
    typed = "trial & print, 'done'\n"
    done = run("gdl", "-quiet", input=typed, cwd=place, env=os.environ | settings)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[-1:] == ["done"], done.stdout + done.stderr
    return lines[:-1]


class Installation:
    """`make install` into a folder that pytest's workers share, as they do the programs."""

    def __init__(self, folder):
        if not (ROOT / LIBRARY).exists():
            pytest.skip("the C library is not built: run `make library`")
        self.folder, self.prefix = folder, folder / "staged/opt/fluxline"
        self.library = self.prefix / "lib/libfluxline.so"
        make = [tool("make"), "-C", ROOT, "--old-file", LIBRARY, "install", "FFLAGS=-O0"]
        places = [f"DESTDIR={folder / 'staged'}", "PREFIX=/opt/fluxline"]
        self.once("installed", lambda done: (run(*make, *places), done.touch()))

    def once(self, name, make):
        """The path `name`, which `make` is given if it does not exist yet."""
        with (self.folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self.folder / name).exists():
                make(self.folder / name)
        return self.folder / name

    def share_modules(self, setenv):
        """Gives `fluxline flags --fortran` a cache that all tests share, and that is filled."""
        packaged(), tool("mpifort")
        setenv("XDG_CACHE_HOME", str(self.folder / "cache"))
        self.once("cache", lambda _: run(FLUXLINE, "flags", "--fortran"))

    @property
    def environment(self):
        return {**os.environ, "PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}

    def flags(self, *packages):
        asked = [tool("pkg-config"), "--cflags", "--libs", *packages]
        return shlex.split(run(*asked, env=self.environment).stdout)

    def build(self, compiler, source, *flags, packages=()):
        is_c = Path(source).suffix == ".c"
        command = [tool(compiler), SOURCES / source, *(C_FLAGS if is_c else []), *flags]
        command += self.flags("fluxline" if is_c else "fluxline-fortran", *packages)
        name = Path(source).name.replace(".", "-")
        return self.once(name, lambda path: run(*command, "-o", path, cwd=self.folder))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "native"
    folder.mkdir(exist_ok=True)
    return Installation(folder)


def mpiexec(compiler, ranks):
    """The launcher of the MPI that this compiler belongs to. There may be several."""
    return [Path(tool(compiler)).with_name("mpiexec"), "-n", ranks]

"""The Fortran modules, which fit only the compiler that made them, kept for each compiler."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fluxline.errors import InvalidError, NotFoundError, StorageError


def compiled(sources: Path, compiler: str | None) -> Path:
    """The prefix that holds the modules as this compiler makes them."""
    command = _command(compiler or _usual_compiler())
    # One wrapper's name may stand for another compiler or MPI tomorrow.
    version = subprocess.run([*command, "--version"], capture_output=True).stdout
    identity = command, os.path.realpath(command[0]), os.stat(command[0]).st_mtime, version
    texts = [path.read_bytes() for path in sorted(sources.glob("*.*"))]
    key = hashlib.sha256(repr((identity, texts)).encode()).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = cache / "fluxline/fortran" / key
    if not folder.is_dir():
        _compile(sources, shlex.join(command), folder)
    return folder


def _usual_compiler() -> str:
    wrapper = "mpifort" if shutil.which("mpifort") else None
    return os.environ.get("MPIFC") or wrapper or os.environ.get("FC") or "gfortran"


def _command(compiler: str) -> list[str]:
    try:
        program, *options = shlex.split(compiler)
    except ValueError:
        program, options = compiler, []
    if not (found := shutil.which(program)):
        raise NotFoundError(f"there is no Fortran compiler {program!r}; name one with --compiler")
    return [os.path.abspath(found), *options]


def _compile(sources: Path, compiler: str, folder: Path) -> None:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        work = tempfile.TemporaryDirectory(dir=folder.parent)
    except OSError as error:
        raise StorageError(
            f"cannot keep the Fortran modules in {folder.parent} ({error.strerror}); "
            "set XDG_CACHE_HOME to a folder that you can write"
        ) from None
    print(f"fluxline: compiling the Fortran modules with {compiler}, once", file=sys.stderr)
    with work:
        built = Path(work.name, "built")
        settings = {**os.environ, "FC": compiler, "MPIFC": compiler, "FFLAGS": "-O2"}
        script = ["sh", str(sources / "install-modules.sh"), str(built)]
        if subprocess.run(script, env=settings, stdout=sys.stderr).returncode:
            raise InvalidError(
                f"{compiler} cannot compile the Fortran modules, which take Fortran 2018; "
                "name another with --compiler"
            )
        try:
            built.rename(folder)
        except OSError:
            # Another job of a parallel build was quicker.
            if not folder.is_dir():
                raise

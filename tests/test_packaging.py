"""The sdist, the wheel that is built from it, and `fluxline flags` in that wheel."""

import json
import os
import re
import sys
import tarfile
import tomllib
import zipfile

import pytest

import fluxline
from fluxline import _core
from native import ROOT, packaged, run, tool

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PROGRAM = """#include <fluxline.h>
#include <stdio.h>
int main(void) { puts(fluxline_version()); }
"""


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def build(kind, source, folder, **settings):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder]
    return run(*command, cwd=source, **settings)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """The sdist, unpacked."""
    folder = tmp_path_factory.mktemp("sdist")
    build("sdist", ROOT, folder)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as sdist:
        sdist.extractall(folder, filter="data")
    return folder / f"fluxline-{fluxline.__version__}"


def test_the_sdist_has_the_repository_and_no_stray_file(unpacked, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git clone")
    (unpacked / "invite.toml").write_text("a secret")
    build("sdist", unpacked, tmp_path)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    tracked = run(tool("git"), "ls-files", "-z", cwd=ROOT).stdout.split("\0")
    assert {name for name in tracked if (ROOT / name).is_file()} - names <= {".gitattributes"}
    assert "invite.toml" not in names and not [name for name in names if ".so" in name]


def test_a_wheel_serves_compilers_wherever_it_is_put(unpacked, tmp_path):
    # Cargo takes minutes, so its stand-in names the libraries that are built already.
    built = {"fluxline": packaged() / "lib/libfluxline.so", "fluxline_core": _core.__file__}
    messages = [
        {"reason": "compiler-artifact", "target": {"name": name, "kind": ["cdylib"]}}
        | {"filenames": [str(path)]}
        for name, path in built.items()
    ]
    script(tmp_path / "cargo", "\n".join(["cat <<'END'", *map(json.dumps, messages), "END"]))
    build("wheel", unpacked, tmp_path, env=os.environ | {"PATH": f"{tmp_path}:{os.defpath}"})
    [wheel] = tmp_path.glob("fluxline-*-cp311-abi3-manylinux_*.whl")
    site = tmp_path / "site packages"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    prefix = site / "fluxline/native"
    assert (prefix / "lib/libfluxline.so").stat().st_size < 100, "the library is there twice"
    for source in (ROOT / "python").rglob("*.*"):
        is_built = source.suffix in (".pyc", ".so") or source.is_relative_to(packaged())
        assert is_built or (site / source.relative_to(ROOT / "python")).exists()

    (tmp_path / "x.c").write_text(PROGRAM)
    flags = f"{sys.executable} -c 'from fluxline.cli import main; main()' flags"
    (tmp_path / "Makefile").write_text(
        f"all:\n\tcc -c x.c $(shell {flags} --cflags)\n\tcc x.o -o one $(shell {flags} --libs)\n"
        f"\tcc x.c -o two $(shell {tool('pkg-config')} --cflags --libs fluxline)\n"
    )
    places = {"PYTHONPATH": str(site), "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    made = run(tool("make"), cwd=tmp_path, env=os.environ | places)
    assert "has a space" in made.stderr
    for program in "one", "two":
        assert run(tmp_path / program, env={}).stdout == f"{fluxline.__version__}\n"
        assert str(prefix) in run(tool("ldd"), tmp_path / program).stdout


def test_building_without_rust_says_so(unpacked, tmp_path):
    failed = build("wheel", unpacked, tmp_path, env={"PATH": str(tmp_path)}, status=1)
    assert "takes Rust" in failed.stderr and "Traceback" not in failed.stderr


def test_modules_are_compiled_once_for_each_compiler(cli, tmp_path, monkeypatch):
    packaged()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    compiler = script(tmp_path / "fc", f'exec {tool("gfortran")} "$@" -O0')
    first, second = (cli("flags", "--compiler", "./fc", cwd=tmp_path) for _ in range(2))
    assert "compiling" in first.stderr and "fluxline_mpi is left out" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")

    script(compiler, "echo another compiler; exit 1")
    monkeypatch.setenv("MPIFC", str(compiler))
    failed = cli("flags", "--fortran", check=False)
    assert (failed.returncode, failed.stdout) == (1, "") and "cannot compile" in failed.stderr
    assert len(list(tmp_path.glob("cache/fluxline/fortran/*"))) == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(compiler))
    assert "set XDG_CACHE_HOME" in cli("flags", "--fortran", check=False).stderr
    assert "no Fortran compiler 'nosuch'" in cli("flags", "--compiler=nosuch", check=False).stderr


def test_every_requirement_is_pinned_and_every_extra_documented():
    def name(requirement):
        return re.match(r"[\w-]*", requirement)[0].lower().replace("_", "-")

    extras = PROJECT["optional-dependencies"]
    required = {
        name(each) for group in (PROJECT["dependencies"], *extras.values()) for each in group
    }
    assert required <= set(map(name, (ROOT / "constraints.txt").read_text().splitlines()))
    page = (ROOT / "docs/install.md").read_text()
    assert all(f"`{extra}`" in page for extra in extras.keys() - {"dev", "bench"})

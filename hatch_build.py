"""Puts the Python extension and the C library in the wheel. One run of cargo builds both."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

ROOT = Path(__file__).parent
CARGO = ["cargo", "build", "--release", "--locked", "--workspace"]


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        libraries = build_libraries()
        if version == "editable":
            lay_out(libraries, ROOT / "python/fluxline")
            return
        self._staged = tempfile.TemporaryDirectory()
        lay_out(libraries, Path(self._staged.name))
        for link in filter(Path.is_symlink, list(Path(self._staged.name).rglob("*"))):
            # A wheel cannot hold a link. To the linker, this script is as good.
            script = f"INPUT({link.readlink()})\n"
            link.unlink()
            link.write_text(script)
        build_data["force_include"][self._staged.name] = "fluxline"
        # The tag names this system's release, so that pip refuses the wheel on an older one.
        system = next(tag for tag in platform_tags() if not tag.startswith("linux_"))
        build_data.update(pure_python=False, tag=f"cp311-abi3-{system}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "editable":
            self._staged.cleanup()


def build_libraries() -> dict[str, Path]:
    """The shared libraries, by the names that their manifests give them."""
    if not shutil.which("cargo"):
        sys.exit("Building Fluxline takes Rust, and cargo is not in PATH: see https://rustup.rs")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("Fluxline does not run on a free-threaded Python: use an ordinary one")
    built = subprocess.run(
        [*CARGO, "--message-format=json-render-diagnostics"],
        cwd=ROOT,
        env={"PYO3_BUILD_EXTENSION_MODULE": "1", "PYO3_PYTHON": sys.executable, **os.environ},
        stdout=subprocess.PIPE,
    )
    if built.returncode:
        sys.exit("Cargo could not build Fluxline: see above, and docs/install.md for what it takes")
    return {
        message["target"]["name"]: Path(message["filenames"][0])
        for message in map(json.loads, built.stdout.splitlines())
        if message["reason"] == "compiler-artifact" and "cdylib" in message["target"]["kind"]
    }


def lay_out(libraries: dict[str, Path], package: Path) -> None:
    extension = package / "_core.abi3.so"
    # Overwriting it would crash the programs that have it loaded.
    extension.unlink(missing_ok=True)
    shutil.copy(libraries["fluxline_core"], extension)
    script = ROOT / "crates/c/packaging/install.sh"
    subprocess.run(["sh", script, libraries["fluxline"], package / "native"], check=True)

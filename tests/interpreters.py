"""A shell and a Python that take one example after another, and keep their state between them."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from processes import wait_for

PYTHON = """
import pathlib, sys
for _script in sys.stdin:
    _script = pathlib.Path(_script.strip())
    exec(compile(_script.read_text(), _script, "exec"))
    _script.with_suffix(".done").touch()
"""

# A reader gives a command that runs until Ctrl-C a terminal of its own. Here it goes to the
# background once it has printed a line, and a second hub or relay takes the place of the first.
SHELL = r"""
set -eE -o pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR

until_interrupted() {
    local notes="$NOTES/$1"
    if [[ $1 =~ serve|relay && -e $notes.pid ]]; then
        kill "$(<"$notes.pid")"
        until [[ -e $notes.status ]]; do sleep 0.02; done
    fi
    rm -f "$notes".*
    {
        "$(type -P fluxline)" "$@" >"$notes.out" 2>&1 &
        echo $! >"$notes.pid"
        wait $! && echo 0 >"$notes.status" || echo $? >"$notes.status"
    } &
    until [[ -s $notes.out && -s $notes.pid || -e $notes.status ]]; do sleep 0.02; done
    cat "$notes.out"
}

fluxline() {
    case " $* " in
        *" --help "*) command fluxline "$@" ;;
        " serve "*) until_interrupted "$@" --listen "$HUB_ADDRESS" ;;
        " relay "*) until_interrupted "$@" --listen "$RELAY_ADDRESS" ;;
        " agent "* | " watch "* | *" --watch "*) until_interrupted "$@" ;;
        *) command fluxline "$@" ;;
    esac
}

while read -r _script; do
    source "$_script" </dev/null
    touch "${_script%.*}.done"
done
"""

COMMANDS = {"py": [sys.executable, "-uc", PYTHON], "sh": ["bash", "-c", SHELL]}


class Interpreter:
    def __init__(self, suffix, notes):
        self.suffix, self.notes, self.count = suffix, notes / suffix, 0
        self.notes.mkdir(parents=True)
        with (self.notes / "log").open("a") as log:
            self.process = subprocess.Popen(
                COMMANDS[suffix],
                env=os.environ | {"NOTES": str(self.notes)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        self.log = (self.notes / "log").open(errors="replace")

    def run(self, text):
        """What the text prints, on both streams."""
        self.count += 1
        script = self.notes / f"{self.count}.{self.suffix}"
        script.write_text(text)
        self.process.stdin.write(f"{script}\n".encode())
        done = script.with_suffix(".done")
        wait_for(lambda: done.exists() or self.process.poll() is not None, 240)
        output = self.log.read()
        assert done.exists() and "Traceback" not in output, f"\n{text}\n{output}"
        self.check_background()
        return output

    def check_background(self):
        for status in self.notes.glob("*.status"):
            assert status.read_text().strip() in ("", "0"), status.with_suffix(".out").read_text()

    def close(self):
        family = []
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(self.process.pid).children(recursive=True)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        # MPI's ranks and a hub's workers may have left the group.
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.stdin.close()
        self.process.wait()
        self.log.close()

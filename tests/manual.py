"""Follows a page of the manual as its reader would, block by block, in a scratch folder.

A page that needs more than `page.run()` has a module in `pages/`, named after it, whose
`follow(page)` makes the sample files, runs the blocks and checks what they did. It names a block
by any piece of its text, so the page itself carries no marks.

- `python` and `sh` blocks run in one interpreter and one shell.
- A block whose first line is a comment with a file's name, as in `# shot.toml` or `! heat.f90`, is
  saved under that name. Something that runs later must name the file.
- Any other block fails the test unless it is given to `save`, `take` or `not_run`.
- `home:7433` is the hub that the page starts, or else one that is started for it,
  and `dtn:7433` is its relay. `/data`, `/scratch`, `/tmp` and `$HOME` lie in the scratch folder.
"""

import os
import re
import shutil
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from fluxline.hub import Hub
from interpreters import Interpreter
from processes import free_port

ROOT = Path(__file__).parents[1]
FILE_NAME = re.compile(r"(?:#|!|;|//|/\*) ([\w-]+\.\w+)(?: \*/)?\n")
ABSOLUTE_PATH = r"""(?<![^\s"'=])/(?=(?:data|scratch|tmp)\b)"""
OUTSIDE_HOST = re.compile(r"://(?!(?:\w+@)?127\.0\.0\.1:)[\w.-]+|0\.0\.0\.0")
COMMAND = re.compile(r"(?:.*\\\n)*.*\n")


def parse(path):
    return MarkdownIt().enable("table").parse(path.read_text())


@dataclass(eq=False)
class Block:
    line: int
    language: str
    text: str
    file: str | None


class Page(ExitStack):
    def __init__(self, path, request):
        super().__init__()
        self.path, self.fixture = path, request.getfixturevalue
        self.folder, self.setenv = self.fixture("tmp_path"), self.fixture("monkeypatch").setenv
        self.waiting = [
            Block(each.map[0] + 1, each.info, each.content, named and named[1])
            for each in parse(path)
            if each.type in ("fence", "code_block")
            for named in [FILE_NAME.match(each.content)]
        ]
        self.unused_files, self.replacements, self.interpreters = set(), {}, {}
        self.address, self.relay_address = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.url = f"https://{self.address}"
        self.has_hub = any("fluxline serve" in block.text for block in self.waiting)
        self.move_in()

    def move_in(self):
        for name in "data", "scratch", "tmp", ".stand-ins":
            (self.folder / name).mkdir()
        self.fixture("monkeypatch").chdir(self.folder)
        programs = [self.folder / ".stand-ins", Path(sys.executable).parent, os.environ["PATH"]]
        environment = {
            "PATH": os.pathsep.join(map(str, programs)),
            # Matplotlib takes seconds to list the fonts anew.
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
            "HOME": self.folder,
            "BROWSER": "true",
            "MPLBACKEND": "agg",
            "HUB_ADDRESS": self.address,
            "RELAY_ADDRESS": self.relay_address,
        }
        for name, value in environment.items():
            self.setenv(name, str(value))

    def serve(self, config=None):
        """Starts a hub on `data/runs`, and logs in with its invite, `home.toml`."""
        root, invite = self.folder / "data/runs", self.folder / "home.toml"
        hub = self.enter_context(Hub(root, self.address, invite, config=config))
        logins = Path(os.environ["XDG_CONFIG_HOME"], "fluxline/invites")
        logins.mkdir(parents=True, exist_ok=True)
        shutil.copy(invite, logins)
        self.has_hub = True
        return hub

    def replace(self, old, new):
        """In the blocks still to come: for a name that the test cannot have, or a smaller size."""
        self.find(old)
        self.replacements[old] = str(new)

    def stand_in(self, program, script):
        """Puts a shell script on the path in place of a program such as `sbatch`."""
        path = self.folder / ".stand-ins" / program
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def save(self, piece, name):
        """The block is the file `name`, although its first line does not say so."""
        self.find(piece).file = name

    def take(self, piece):
        """The block's text, for the caller to run or to compare with what was printed."""
        self.waiting.remove(block := self.find(piece))
        return self.localised(block.text)

    def not_run(self, piece, reason):
        """Leaves out a block or, of a shell's, only the commands that have this piece."""
        assert reason
        block = self.find(piece)
        commands = COMMAND.findall(block.text) if block.language == "sh" else []
        block.text = "".join(each for each in commands if piece not in each)
        if not block.text:
            self.waiting.remove(block)

    def run(self, until=None):
        """Runs the blocks that are left, or those before `until`, and returns what they print."""
        end = self.find(until) if until else None
        printed = ""
        while self.waiting and self.waiting[0] is not end:
            printed += self.run_block(self.waiting.pop(0))
        return printed

    def python(self, text):
        """Runs text in the page's interpreter, which has the examples' variables."""
        return self.interpret("py", text)

    def sh(self, text):
        return self.interpret("sh", text)

    def finish(self):
        assert not self.waiting, f"{self.path.name}:{self.waiting[0].line} was never run"
        assert not self.unused_files, f"nothing that ran names {self.unused_files}"
        for interpreter in self.interpreters.values():
            interpreter.check_background()

    def find(self, piece):
        found = next((block for block in self.waiting if piece in block.text), None)
        assert found, f"no block left in {self.path.name} has {piece!r}"
        return found

    def run_block(self, block):
        if block.file:
            (self.folder / block.file).write_text(self.localised(block.text))
            self.unused_files.add(block.file)
            return ""
        runner = {"python": self.python, "sh": self.sh}.get(block.language)
        assert runner, f"{self.path.name}:{block.line} is neither run nor listed: see manual.py"
        return runner(block.text)

    def interpret(self, suffix, text):
        text = self.localised(text)
        outside = OUTSIDE_HOST.search(text)
        assert not outside, f"{outside[0]} is not this test's: replace it in\n{text}"
        self.unused_files = {name for name in self.unused_files if name not in text}
        if suffix not in self.interpreters:
            interpreter = Interpreter(suffix, self.folder / ".notes")
            self.interpreters[suffix] = self.enter_context(closing(interpreter))
        return self.interpreters[suffix].run(text)

    def localised(self, text):
        for old, new in self.replacements.items():
            text = text.replace(old, new)
        # pytest's own folders are under /tmp too, and stay where they are.
        ours = re.escape(str(self.fixture("tmp_path_factory").getbasetemp().parent))
        text = re.sub(f"(?!{ours}/){ABSOLUTE_PATH}", f"{self.folder}/", text)
        text = re.sub(r"\b(home|localhost):7433", self.address, text)
        if self.address in text and not self.has_hub:
            self.serve()
        return text.replace("dtn:7433", self.relay_address).replace("0.0.0.0:7433", "127.0.0.1:0")

"""docs/commands.md: it has every command and every variable, and no other."""

import re

from typer.main import get_command

import fluxline
from fluxline.cli.app import app
from manual import ROOT


def follow(page):
    assert f"fluxline {fluxline.__version__}" in page.run()
    text = page.path.read_text()

    commands = get_command(app).commands
    commands |= {f"token {name}": each for name, each in commands.pop("token").commands.items()}
    rows = dict(re.findall(r"^\| `([a-z]+(?: [a-z]+)?)(.*?)` \|", text, re.MULTILINE))
    assert rows.keys() == commands.keys()
    for name, usage in rows.items():
        options = {option for each in commands[name].params for option in each.opts}
        assert set(re.findall(r"--[\w-]+", usage)) <= options

    code = "".join(path.read_text() for path in ROOT.glob("crates/*/src/**/*.rs"))
    code += "".join(path.read_text() for path in ROOT.glob("python/**/*.py"))
    read = set(re.findall(r'(?:var|var_os|variable|get)\("(FLUXLINE_\w+)"', code))
    options = re.findall(
        r'"(\w+)"', re.search(r"const GENERAL: .*?= \[(.*?)\]", code, re.DOTALL)[1]
    )
    read |= {f"FLUXLINE_{name.upper()}" for name in options}
    assert set(re.findall(r"FLUXLINE_\w+", text)) == read

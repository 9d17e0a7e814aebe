"""Settings, invites and variables read the same however they were saved or pasted."""

import pytest

import fluxline
from fluxline.config import read_config
from fluxline.errors import FluxlineError, InvalidError
from fluxline.hub import Hub
from streams import assert_stored, write_run

SAVINGS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows": lambda text: text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "indented": lambda text: text.replace("\n", " \t\n  "),
    "web page": lambda text: text.replace(" ", "\u00a0").replace("\n", "\u200b\n"),
    "pasted values": lambda text: text.replace('= "', '= " ').replace('"\n', '\u00a0 "\n'),
}
saved = pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A hub's address, and the text of its invite."""
    folder = tmp_path_factory.mktemp("typed")
    with Hub(folder / "root", "127.0.0.1:0", folder / "invite") as hub:
        yield hub.url, (folder / "invite").read_text()


@saved
def test_a_hubs_configuration(tmp_path, save):
    text = '[files]\nworkers = 3\n[mds.kstar]\naddress = "db:8005"\ntrees = ["ecei"]\n'
    (tmp_path / "hub.toml").write_bytes(save(text).encode())
    assert read_config(tmp_path / "hub.toml") == {
        "files": {"workers": 3, "timeout": 60},
        "mds": {"kstar": {"address": "db:8005", "trees": ["ecei"]}},
    }


@saved
def test_an_invite_and_an_address(served, tmp_path, monkeypatch, save):
    url, text = served
    (tmp_path / "invite").write_bytes(save(text).encode())
    monkeypatch.setenv("FLUXLINE_INVITE", f" {tmp_path / 'invite'}\u00a0:\r")
    write_run(f"\u200b {url}/{tmp_path.name}\u00a0\r", [0])
    assert_stored(f"{url}/{tmp_path.name}", [0])


@saved
def test_a_writers_options(tmp_path, monkeypatch, save):
    text = f'buffer = "1 MB"\n[target."{tmp_path}/run"]\ncopy = "{tmp_path}/twin"\n'
    (tmp_path / "options.toml").write_bytes(save(text).encode())
    monkeypatch.setenv("FLUXLINE_CONFIG", f"{tmp_path / 'options.toml'} \r")
    monkeypatch.setenv("FLUXLINE_DISK_RATE", " 200\u00a0MB\r")
    write_run(tmp_path / "run", [0])
    assert_stored(tmp_path / "twin", [0])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a = 1\nb = “secret”\n".encode(), "line 2.*straight"),
        ('a = "secret"'.encode("utf-16"), "UTF-8"),
        (b"a = " + b"[" * 100_000, "TOML"),
        (b" " * 4_000_001, "too large"),
    ],
    ids=["curly quotes", "UTF-16", "nested", "large"],
)
def test_both_readers_name_what_they_cannot_read(served, tmp_path, content, words):
    path = tmp_path / "typed.toml"
    path.write_bytes(content)
    for read in (read_config, lambda path: fluxline.open(served[0], invite=path)):
        with pytest.raises(InvalidError, match=f"typed.toml.*{words}") as caught:
            read(path)
        assert "secret" not in str(caught.value)
        with pytest.raises(FluxlineError, match=r"[Gg]ive the path of a"):
            read(tmp_path)

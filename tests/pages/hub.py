"""docs/hub.md: a hub is served, configured, given a token, a relay and a site's certificate."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

import fluxline
from fluxline.errors import DeniedError


def write(target, invite):
    with fluxline.Writer(target, launch="job-1", invite=invite) as out:
        out.put("x", 2.5)
        out.end_step()


def follow(page):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    Path("hub.toml").write_text(page.take("[files]"))
    create, listing, revoke = page.take("token create").splitlines()
    certified, logged = page.take("--certificate"), page.take("rank 0: connected")
    page.replace("--invite home.toml", "--invite home.toml --config hub.toml")
    page.run()
    assert fluxline.open("runs/test")["x"][0] == 1.5

    page.sh(create)
    name = tomllib.loads(Path("cluster.toml").read_text())["token"][:12]
    assert name in page.sh(listing)
    write(f"{page.url}/gtc/run42", "cluster.toml")
    assert logged.split(" 3f9a1c0b7e52 ")[1] in page.sh('cat "$NOTES/serve.out"')
    page.sh(revoke.replace("3f9a1c0b7e52", name))
    with pytest.raises(DeniedError):
        write(f"{page.url}/gtc/run43", "cluster.toml")

    write(f"https://{page.relay_address}/relayed", "relay.toml")
    assert [step["x"][()] for step in fluxline.follow(f"{page.url}/relayed", timeout=60)] == [2.5]

    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem "
        "-out chain.pem -subj /CN=hub.example.org",
        shell=True,
        check=True,
    )
    page.sh(certified)
    invite = tomllib.loads(Path("data/runs/.fluxline/invite.toml").read_text())
    assert invite["host"] == "hub.example.org"

"""Invites, tokens and certificates, and the ways to a hub."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import tomllib

import pytest

import fluxline
from fluxline.errors import DeniedError, FluxlineError, InvalidError, UnreachableError
from processes import wait_for
from proxy import Proxy
from streams import LARGE, assert_stored, hearing, put_steps, write_run


def fields(invite):
    return tomllib.loads(invite.read_text())


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def token(hub, cli, tmp_path):
    def create(name, *options):
        cli("token", "create", hub.root, tmp_path / name, *options)
        return tmp_path / name

    return create


@pytest.mark.parametrize(
    ("field", "message"), [("token", "token is wrong"), ("fingerprint", "not trusted")]
)
def test_a_wrong_invite_is_an_error_at_once(hub, tmp_path, field, message):
    right = fields(hub.invite)[field]
    wrong = right[:-1] + ("1" if right.endswith("0") else "0")
    hub.invite.write_text(hub.invite.read_text().replace(right, wrong))
    for use in (fluxline.Writer, fluxline.open, lambda url: next(fluxline.follow(url))):
        with pytest.raises(DeniedError, match=message) as refusal:
            use(f"{hub.url}/run")
        assert wrong not in str(refusal.value) or field == "fingerprint"
    assert not (hub.root / "run").exists() and not list(tmp_path.glob("spool/*"))


def test_login_replaces_the_environment_and_keeps_hubs_apart(servers, cli, tmp_path):
    hubs = [servers("one"), servers("two")]
    with pytest.raises(DeniedError, match="fluxline login"):
        fluxline.Writer(f"{hubs[0].url}/run")
    for hub in hubs:
        cli("login", hub.invite)
        hub.invite.unlink()
    for hub in hubs:
        write_run(f"{hub.url}/run", [0])
        assert_stored(f"{hub.url}/run", [0])
        assert "refused" not in hub.log.read_text()
    assert [mode(path) for path in (tmp_path / "config").rglob("*.toml")] == [0o600] * 2


def test_an_invite_survives_a_windows_editor(hub):
    hub.invite.write_bytes(b"\xef\xbb\xbf" + hub.invite.read_bytes().replace(b"\n", b"\r\n"))
    write_run(f"{hub.url}/run", [0])
    assert_stored(f"{hub.url}/run", [0])


def test_a_mangled_invite_is_named_but_not_quoted(hub):
    secret = fields(hub.invite)["token"]
    hub.invite.write_text(hub.invite.read_text().replace(f'{secret}"', secret))
    with pytest.raises(InvalidError, match="is not an invite") as error:
        fluxline.Writer(f"{hub.url}/run")
    assert secret not in str(error.value)


def test_a_token_allows_only_its_access_below_its_prefix(hub, token):
    writer = token("writer", "--write", "--prefix", "gtc")
    reader = token("reader", "--read", "--prefix", "gtc/run")
    write_run(f"{hub.url}/gtc/run", [0], invite=writer)
    write_run(f"{hub.url}/gtc/run2", [0], invite=writer)
    assert fluxline.open(f"{hub.url}/gtc/run", invite=reader)["phi"][0].size
    for use, path, invite in [
        (fluxline.Writer, "gtc2/run", writer),
        (fluxline.Writer, "gtc/run", reader),
        (fluxline.open, "gtc/run", writer),
        (fluxline.open, "gtc/run2", reader),
        (fluxline.open, "gtc", reader),
    ]:
        # The invite's own account of its rights must count for nothing.
        claims = fields(invite)
        invite.write_text(f'fingerprint="{claims["fingerprint"]}"\ntoken="{claims["token"]}"')
        with pytest.raises(DeniedError, match="ask the hub's operator"):
            use(f"{hub.url}/{path}", invite=invite)
    for path in ("/metrics", "/v1/status/", "/v1/runs/", "/v1/verify/gtc"):
        assert hub.request(path, token=fields(reader)["token"])[0] == 403


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_token_that_ends_in_mid_stream_is_reported_and_spooled(hub, token, cli, capfd, ending):
    url, invite = f"{hub.url}/run", token("alice", "--write", "--expires", "1h")
    identity = fields(invite)["token"][:12]
    assert identity in cli("token", "list", hub.root).stdout
    out = fluxline.Writer(url, invite=invite)
    put_steps(out, range(2))
    out.flush()
    if ending == "revoked":
        cli("token", "revoke", hub.root, identity)
    else:
        grant = hub.root / f".fluxline/tokens/{identity}.json"
        past = {**json.loads(grant.read_text()), "expires": "2001-01-01T00:00:00Z"}
        grant.with_suffix(".new").write_text(json.dumps(past))
        grant.with_suffix(".new").replace(grant)
    wait_for(hearing(capfd, ending))
    put_steps(out, range(2, 4))
    out.close()
    assert "fluxline drain" in capfd.readouterr().err
    assert fluxline.open(url).steps.tolist() == [0, 1]
    with pytest.raises(DeniedError, match=ending):
        fluxline.Writer(url, invite=invite, spool=False)
    cli("drain")
    assert_stored(url, range(4))


def test_a_token_expires_by_the_clock(hub, token):
    secret = fields(token("brief", "--read", "--expires", "2s"))["token"]
    wait_for(lambda: b"expired" in hub.request("/metrics", token=secret)[1])


def test_revoking_ends_a_follower(hub, token, cli):
    invite = token("bob", "--read")
    write_run(f"{hub.url}/run", [0], final=False)
    steps = fluxline.follow(f"{hub.url}/run", invite=invite, timeout=30)
    step = next(steps)
    cli("token", "revoke", hub.root, fields(invite)["token"][:12])
    for use in (lambda: step["phi"][...], lambda: next(steps)):
        with pytest.raises(DeniedError, match="revoked"):
            use()


def test_the_hub_keeps_hashes_only_and_logs_who_did_what(hub, token, cli):
    invite = token("invite", "--read", "--write", "--prefix", "lab", "--name", "carol")
    write_run(f"{hub.url}/lab/run", [0], invite=invite)
    fluxline.open(f"{hub.url}/lab/run", invite=invite)["phi"][0]
    with pytest.raises(DeniedError):
        fluxline.open(f"{hub.url}/other", invite=invite)
    listed = cli("token", "list", hub.root).stdout
    hub.stop()
    log = hub.log.read_text()
    assert "(carol) frames /lab/run" in log and "(carol) slice /lab/run" in log
    assert "refused /v1/listing/other" in log
    kept = b"".join(path.read_bytes() for path in hub.root.rglob("*") if path.is_file())
    for secret in (fields(path)["token"] for path in (invite, hub.invite)):
        assert secret.encode() not in kept and secret not in log + listed
        assert hashlib.sha256(secret.encode()).hexdigest().encode() in kept
    state = hub.root / ".fluxline"
    assert (mode(state), mode(invite), mode(hub.invite)) == (0o700, 0o600, 0o600)
    assert {mode(path) for path in state.rglob("*") if path.is_file() and path.stat().st_size} == {
        0o600
    }


def test_a_spool_is_private_and_holds_no_token(hub, tmp_path):
    hub.kill()
    write_run(f"{hub.url}/run", [0], timeout=0)
    (folder,) = (tmp_path / "spool").iterdir()
    secret = fields(hub.invite)["token"].encode()
    assert mode(folder) == 0o700 and all(secret not in p.read_bytes() for p in folder.iterdir())


def test_no_name_leads_out_of_the_root(hub, tmp_path):
    write_run(tmp_path / "outside", [0])
    before = sorted(tmp_path.rglob("*"))
    names = ["../outside", "a/../../outside", "%2e%2e/outside", "..%2Foutside", "a%5C..", "a%00"]
    for name in [*names, ".fluxline", ".fluxline/tokens", "a/.hidden", "x" * 300, "a/" * 40]:
        for route in ("frames", "listing", "runs", "verify", "slice"):
            assert hub.request(f"/v1/{route}/{name}", b"\xc0")[0] == 400, (route, name)
        with pytest.raises(InvalidError):
            fluxline.Writer(f"{hub.url}/{name}")
    for launch in ("..", "../../outside", ".hidden", ""):
        with pytest.raises(InvalidError):
            fluxline.Writer(f"{hub.url}/run", launch=launch)
    assert sorted(tmp_path.rglob("*")) == before


def test_no_link_leads_out_of_the_root(hub, tmp_path, cli):
    outside = tmp_path / "outside"
    write_run(outside, [0], launch="job")
    before = sorted(outside.rglob("*"))
    (hub.root / "link").symlink_to(outside)
    (hub.root / "state").symlink_to(hub.root / ".fluxline")
    (hub.root / "dangling").symlink_to(outside / "new")
    (hub.root / "launch").mkdir()
    (hub.root / "launch/job").symlink_to(outside / "job")
    (hub.root / "files/job").mkdir(parents=True)
    for path in (outside / "job").iterdir():
        (hub.root / "files/job" / path.name).symlink_to(path)
    contents = [path.read_bytes() for path in before if path.is_file()]
    for name in ("link", "link/below", "state", "dangling", "launch"):
        with pytest.raises(DeniedError):
            fluxline.Writer(f"{hub.url}/{name}", launch="job")
    for name in ("link", "launch", "files"):
        with pytest.raises(FluxlineError) as error:
            fluxline.open(f"{hub.url}/{name}")["phi"][0]
        assert str(tmp_path) not in str(error.value)
    assert "closed" not in cli("ls", hub.url).stdout
    assert sorted(outside.rglob("*")) == before
    assert [path.read_bytes() for path in before if path.is_file()] == contents


def test_a_site_certificate_is_trusted_by_name_and_may_be_renewed(servers, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")

    def certify(name, subject, *options):
        command = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-days", "2"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={subject}"]
        subprocess.run([*command, *files, *options], cwd=tmp_path, check=True, capture_output=True)

    def issue(host):
        signed = ["-CA", "sub.pem", "-CAkey", "sub.key", "-addext", "basicConstraints=CA:FALSE"]
        certify("site", host, *signed, "-addext", f"subjectAltName=DNS:{host}")
        # As pasted from a mail into Notepad: indented, and with no line end between the two.
        chain = "".join((tmp_path / name).read_text().strip() for name in ("site.pem", "sub.pem"))
        (tmp_path / "site.pem").write_text(chain.replace("\n", "\r\n  "), "utf-8-sig")

    certify("ca", "Test CA")
    certify("sub", "Intermediate CA", "-CA", "ca.pem", "-CAkey", "ca.key")
    issue("localhost")
    site = ["--certificate", tmp_path / "site.pem", "--key", tmp_path / "site.key"]
    hub = servers("hub", *site, "--host", "localhost")
    monkeypatch.setenv("FLUXLINE_INVITE", str(hub.invite))
    url = f"https://localhost:{hub.port}/run"

    def read(authority):
        # A process reads the system's authorities once.
        code = "import sys, fluxline; fluxline.Writer(sys.argv[1]).close()"
        environment = {**os.environ, "SSL_CERT_FILE": str(tmp_path / authority)}
        command = [sys.executable, "-c", code, url]
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    certify("stranger", "Another CA")
    assert "not trusted" in read("stranger.pem")
    assert read("ca.pem") == ""
    for host, trusted in [("localhost", True), ("other.invalid", False)]:
        hub.kill()
        issue(host)
        hub.start()
        assert ("not trusted" not in read("ca.pem")) == trusted


def test_an_http_proxy_carries_writers_and_readers(hub, monkeypatch):
    url = "https://hub.invalid:7433/run"
    with Proxy(hub.port, "hub.invalid") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:word@127.0.0.1:{proxy.port}")
        write_run(url, range(2), LARGE)
        assert_stored(url, range(2), LARGE)
        assert "Basic bWU6d29yZA==" in proxy.requests[0]
        assert fields(hub.invite)["token"] not in "".join(proxy.requests)
        with pytest.raises(UnreachableError, match=r"through the proxy.*403") as error:
            fluxline.open("https://other.invalid/run")
        assert "word" not in str(error.value)
        # A proxy's loopback is not ours.
        assert_stored(f"{hub.url}/run", range(2), LARGE)
        assert not any("CONNECT 127" in request for request in proxy.requests)


def test_a_tunnel_needs_no_other_invite(hub):
    with Proxy(hub.port) as tunnel:
        write_run(f"https://localhost:{tunnel.port}/run", range(2), LARGE)
        assert_stored(f"{tunnel.url}/run", range(2), LARGE)

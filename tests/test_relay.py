"""Relays: store and forward, in chains and to several hubs."""

import os

import pytest

import fluxline
from fluxline.errors import DeniedError, InvalidError
from processes import python, wait_for
from streams import LARGE, assert_stored, put_steps, write_run


@pytest.fixture
def relay_to(servers, monkeypatch):
    def start(name, *hubs, below="", options=()):
        onward = [word for h in hubs for word in ("--to", h.url + below, "--to-invite", h.invite)]
        relay = servers(name, *onward, *options, command="relay")
        invites = [os.environ.get("FLUXLINE_INVITE"), relay.invite, *(h.invite for h in hubs)]
        monkeypatch.setenv("FLUXLINE_INVITE", os.pathsep.join(map(str, filter(None, invites))))
        return relay

    return start


def is_empty(relay):
    return not any(name.startswith("to-") for name in os.listdir(relay.root))


def test_a_chain_of_two_delivers_below_the_path_given(hub, relay_to):
    near_hub = relay_to("second", hub, below="/site")
    near_source = relay_to("first", near_hub)
    write_run(f"{near_source.url}/gtc/run", range(4), LARGE)
    assert_stored(f"{hub.url}/site/gtc/run", range(4), LARGE)
    wait_for(lambda: is_empty(near_hub) and is_empty(near_source))
    with pytest.raises(InvalidError, match="this is a relay"):
        fluxline.open(f"{near_source.url}/gtc/run")


def test_a_hub_that_is_down_delays_neither_the_writer_nor_the_other_hub(servers, relay_to, cli):
    up, down = servers("up"), servers("down")
    relay = relay_to("relay", up, down)
    down.kill()
    out = write_run(f"{relay.url}/run", range(4), LARGE)
    assert out.stats.steps_waiting == 0
    assert_stored(f"{up.url}/run", range(4), LARGE)
    assert f"{down.url}/run" in cli("status", relay.url).stdout
    down.start()
    assert_stored(f"{down.url}/run", range(4), LARGE)
    wait_for(lambda: is_empty(relay))


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_restarted_relay_forwards_what_it_acknowledged(hub, relay_to, ending):
    relay = relay_to("relay", hub)
    hub.kill()
    with fluxline.Writer(f"{relay.url}/run") as out:
        put_steps(out, range(3), LARGE)
        wait_for(lambda: out.stats.steps_waiting == 0)
        getattr(relay, ending)()
        put_steps(out, range(3, 5), LARGE)
        relay.start()
        wait_for(lambda: out.stats.steps_waiting == 0)
    assert relay.stop() == 0
    hub.start()
    relay.start()
    assert_stored(f"{hub.url}/run", range(5), LARGE)
    wait_for(lambda: is_empty(relay))


@pytest.mark.parametrize("waiting_in", ["relay", "writer"])
def test_launches_are_forwarded_in_order_so_a_follower_sees_no_gap(hub, relay_to, waiting_in):
    # The cap gives the second launch time to overtake the first, if it may.
    relay = relay_to("relay", hub, options=["--rate-limit", "8MB"])
    code = "print(*[step.number for step in fluxline.follow(sys.argv[1], timeout=60)])"
    follower = python(code, f"{hub.url}/run")
    wait_for(lambda: "listing /run" in hub.log.read_text())
    if waiting_in == "writer":
        relay.kill()
        write_run(f"{relay.url}/run", range(8), LARGE, final=False, timeout=0)
        relay.start()
        write_run(f"{relay.url}/run", [8])
    else:
        write_run(f"{relay.url}/run", range(8), LARGE, final=False)
        write_run(f"{relay.url}/run", [8])
        relay.kill()
        relay.start()
    assert follower.communicate(timeout=90)[0].split() == [str(step) for step in range(9)]


def test_what_the_hub_refuses_stays_in_the_relay_and_can_be_drained(hub, relay_to, cli, tmp_path):
    relay = relay_to("relay", hub)
    write_run(f"{hub.url}/run", [0], 10, launch="job")
    write_run(f"{relay.url}/run", range(2), launch="job")
    wait_for(lambda: "another writer has claimed" in relay.log.read_text())
    relay.stop()
    (folder,) = relay.root.glob("to-*")
    cli("drain", folder, "--to", tmp_path / "rescued")
    assert_stored(tmp_path / "rescued", range(2))


def test_a_full_relay_holds_its_writer_back_and_drops_nothing(hub, relay_to):
    relay = relay_to("relay", hub, options=["--spool-limit", "5MB"])
    hub.kill()
    with fluxline.Writer(f"{relay.url}/run") as out:
        put_steps(out, range(12), LARGE)
        out.flush()
        assert out.stats.steps_waiting > 0
        hub.start()
        wait_for(lambda: out.stats.steps_waiting == 0)
    assert_stored(f"{hub.url}/run", range(12), LARGE)


def test_a_relay_wants_its_own_token(hub, relay_to):
    relay = relay_to("relay", hub)
    with pytest.raises(DeniedError):
        fluxline.Writer(f"{relay.url}/run", invite=hub.invite)
    assert relay.request("/v1/frames/run", b"", token="")[0] == 401


def test_a_dead_relays_folder_can_be_inspected_and_drained(hub, relay_to, cli):
    relay = relay_to("relay", hub)
    hub.kill()
    write_run(f"{relay.url}/run", range(2))
    relay.kill()
    assert f"{hub.url}/run" in cli("status", relay.root).stdout
    assert "2 steps" in cli("verify", relay.root).stdout
    hub.start()
    cli("drain", relay.root)
    assert_stored(f"{hub.url}/run", range(2))


def test_status_shows_a_token_only_its_own_runs(hub, relay_to, cli, tmp_path, monkeypatch):
    relay = relay_to("relay", hub)
    hub.kill()
    for run in ("lab/mine", "secret/lab"):
        write_run(f"{relay.url}/{run}", [0])
    cli("token", "create", relay.root, tmp_path / "lab", "--read", "--prefix", "lab")
    monkeypatch.setenv("FLUXLINE_INVITE", str(tmp_path / "lab"))
    shown = cli("status", f"{relay.url}/lab").stdout
    assert "lab/mine" in shown and "secret" not in shown

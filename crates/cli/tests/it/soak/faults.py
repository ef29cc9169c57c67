"""The faults. Each leaves the application to recover, and checks what must have gone on meanwhile."""

import json
import signal

from application import POOLS, SECRET, parent, signal_descendant, until

AGENTS = ("agent", "viewed_agent")
LIMITED = ("pool", "viewed")
PRINTERS = ("talker", "viewed")
# These print nothing to difc's own output, and nothing that does depends on them.
QUIET = ("pool", *AGENTS)
FAULTS, ENDINGS = {}, {}


def listed(table, weight):
    return lambda function: table.setdefault(function, weight) and function


def fault(weight):
    return listed(FAULTS, weight)


def ending(weight):
    return listed(ENDINGS, weight)


def tag(app):
    return f"{app.dice.getrandbits(48):x}"


def expect_lines(app, word, count):
    lines = app.stdout.take(count)
    assert lines == [f"{word:20} {number:<1002}" for number in range(count)], f"output of {word} is garbled"


def check_service(app):
    """Some route of a whole application works."""
    app.pick().do("ping", tag(app))
    route, word = app.dice.randrange(8), tag(app)
    if route < 2 and not app.stdout.is_closed:
        app.pick(PRINTERS[route]).do("print", word, 2)
        expect_lines(app, word, 2)
    elif route == 2:
        app.pick("pool").do("print", word, 1)
        with open(f"{app.folder}/pool.log") as log:
            log.seek(max(0, log.seek(0, 2) - 1024))
            until("a line is in the log", lambda: word in log.read())
    elif route == 3:
        app.pick(*LIMITED).do("store", word, 1)
        app.pick(*LIMITED).do("memfd", "close", 1)
    elif route == 4:
        agent = app.pick(*AGENTS)
        if upstream := request(app, agent):
            with upstream:
                upstream.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
                assert agent.answer() == "HTTP/1.1 204"


def request(app, agent):
    """The server's end of an allowed request, unless the gateways are dead."""
    path = f"/open/{tag(app)}"
    agent.tell("get", path, app.port)
    if not app.has_gateways:
        assert agent.answer() == "nothing", "a request went round a dead gateway"
        return None
    upstream, head = app.server.accept()[0], b""
    upstream.settimeout(app.server.gettimeout())
    while b"\r\n\r\n" not in head:
        data = upstream.recv(4096)
        assert data, "the gateway hung up on the server"
        head += data
    assert head.startswith(f"GET {path} ".encode()) and SECRET.encode() in head, head
    return upstream


@fault(12)
def kill_an_instance(app):
    app.kill(app.pick())


@fault(2)
def kill_several_at_once(app):
    victims = app.dice.sample(sorted(app.guests, key=lambda guest: guest.domain), 3)
    for pid in [app.pid_of(guest) for guest in victims]:
        signal_descendant(pid, signal.SIGKILL)
    for guest in victims:
        app.lose(guest)


@fault(6)
def exit_by_itself(app):
    guest = app.pick()
    guest.tell("exit", number=app.dice.choice([0, 1]))
    app.lose(guest)


@fault(3)
def kill_a_parent_of_daemons(app):
    guest = app.pick()
    guest.do("fork", number=2)
    # They hold its connection, so this waits for them too.
    app.kill(guest)


@fault(10)
def stop_an_instance(app):
    guest = app.pick()
    pid = app.pid_of(guest)
    signal_descendant(pid, signal.SIGSTOP)
    app.pick(*(set(POOLS) - {guest.domain})).do("ping")
    signal_descendant(pid, signal.SIGCONT)
    guest.do("ping")


@fault(3)
def suspend_difc(app):
    guest = app.pick()
    pid = app.pid_of(guest)
    app.process.send_signal(signal.SIGSTOP)
    signal_descendant(pid, signal.SIGKILL)
    app.lose(guest)
    app.process.send_signal(signal.SIGCONT)


@fault(3)
def exceed_a_limit(app):
    guest = app.pick(*LIMITED)
    guest.tell(*app.dice.choice([("memfd", "keep", 56), ("store", "ok", 6)]))
    app.lose(guest)


def restart(app, domain=None):
    domain = domain or app.pick().domain
    answer = app.ask({"restart": domain})
    assert answer == {"Ok": []}, answer
    see_replaced(app, domain)


FAULTS[restart] = 3


def see_replaced(app, domain):
    for guest in [guest for guest in app.guests if guest.domain == domain]:
        app.lose(guest, has_crashed=False)
    app.crashes[domain] = 0


@fault(1)
def restart_one_that_ignores_term(app):
    guest = app.pick()
    guest.do("deaf")
    restart(app, guest.domain)


@fault(1)
def restart_one_that_is_stopped(app):
    guest = app.pick()
    signal_descendant(app.pid_of(guest), signal.SIGSTOP)
    restart(app, guest.domain)


@fault(2)
def hang_up_on_a_restart(app):
    domain = app.pick("sink", "talker", "viewed").domain
    with app.dial() as control:
        control.sendall(json.dumps({"restart": domain}).encode() + b"\n")
    see_replaced(app, domain)


@fault(8)
def signal_a_domain(app):
    domain = app.pick().domain
    assert app.ask({"signal": [domain, signal.SIGUSR1]}) == {"Ok": []}
    assert all(guest.answer() == "usr1" for guest in app.guests if guest.domain == domain)


@fault(8)
def send_a_bad_order(app):
    noise = app.dice.choice([b"", b'{"restart":', b"[" * 2000, app.dice.randbytes(40) + b"\n"])
    with app.dial() as control:
        control.sendall(noise)
        assert "Err" in app.ask(app.dice.choice([{"restart": "nobody"}, {"signal": ["", 9]}]))


@fault(2)
def list_during_a_crash(app):
    app.kill(app.pick())
    assert {row["domain"] for row in app.ask("list")["Ok"]} == set(POOLS)


@fault(1)
def use_a_command(app):
    guest = app.pick("talker", "viewed")
    match app.dice.randrange(3):
        case 0:
            rows = json.loads(app.command("ps", app.name, "--json"))["runs"][0]["instances"]
            assert [row["state"] for row in rows] == ["running"] * len(app.guests), rows
        case 1:
            app.command("restart", app.name, guest.domain)
            see_replaced(app, guest.domain)
        case 2:
            app.command("signal", app.name, guest.domain, "KILL")
            app.lose(guest)


@fault(8)
def stall_stdout(app):
    if app.stdout.is_closed:
        return write_to_a_closed_output(app)
    guest, word = app.pick(*PRINTERS), tag(app)
    app.stdout.stall()
    guest.do("print", word, 12)
    # What it has written outlives it.
    if app.dice.random() < 0.3:
        app.kill(guest)
        app.settle()
    app.pick(*QUIET).do("ping")
    assert "Ok" in app.ask("list")
    app.stdout.resume()
    expect_lines(app, word, 12)


def write_to_a_closed_output(app):
    guest = app.pick("talker")
    guest.tell("print", number=1 << 20)
    app.lose(guest)


@fault(4)
def stall_stderr(app):
    if app.stderr.is_closed:
        return kill_an_instance(app)
    app.stderr.stall()
    # difc has a warning to print, and must replace it all the same.
    app.kill(app.pick())
    app.settle()
    app.stderr.resume()


@fault(0.03)
def close_stdout(app):
    if not app.stdout.is_closed:
        app.stdout.close()
    write_to_a_closed_output(app)


@fault(0.03)
def close_stderr(app):
    if not app.stderr.is_closed:
        app.stderr.close()
    kill_an_instance(app)


@fault(1)
def close_a_relayed_output(app):
    guest = app.pick("pool", *PRINTERS)
    guest.do("close")
    guest.tell("print", number=1)
    app.lose(guest)


@fault(6)
def make_a_refused_request(app):
    agent = app.pick(*AGENTS)
    agent.tell("get", app.dice.choice(["/closed", "/open/../closed", "/open%2f..", "\x01"]), app.port)
    answer = agent.answer()
    assert answer.startswith("HTTP/1.1 4") if app.has_gateways else answer == "nothing", answer


@fault(6)
def break_a_response(app):
    agent = app.pick(*AGENTS)
    if upstream := request(app, agent):
        with upstream:
            upstream.sendall(app.dice.choice([b"", b"HTTP/1.1 2", b"noise\r\n\r\n"]))
        assert agent.answer() == "HTTP/1.1 502"


@fault(2)
def kill_a_client_that_waits(app):
    agent = app.pick(*AGENTS)
    upstream = request(app, agent)
    app.kill(agent)
    if upstream:
        with upstream:
            assert upstream.recv(1) == b""


@fault(0.02)
def kill_the_gateways(app):
    for pid in app.gateways():
        signal_descendant(pid, signal.SIGKILL)
    app.has_gateways = False
    for agent in [guest for guest in app.guests if guest.domain in AGENTS]:
        until("a gateway is gone", lambda: agent.tell("get", "/closed", app.port) or agent.answer() == "nothing")


# An ending gives the statuses that the run may have.


@ending(3)
def stop_the_run(app):
    app.command("stop", app.name)
    return [0]


@ending(3)
def terminate_difc(app):
    app.process.terminate()
    # Every domain has `stop`, so none has failed.
    return [0]


@ending(1)
def terminate_difc_with_stalled_outputs(app):
    for output in (app.stdout, app.stderr):
        output.is_closed or output.stall()
    app.stdout.is_closed or app.pick("talker").do("print", number=12)
    app.process.terminate()
    return [0, 128 + signal.SIGTERM, -signal.SIGTERM]


@ending(3)
def kill_difc(app):
    app.kill(app.pick())
    app.process.kill()
    return [-signal.SIGKILL]


@ending(2)
def kill_a_keeper(app):
    signal_descendant(parent(app.pid_of(app.pick(*AGENTS))), signal.SIGKILL)
    return [125]

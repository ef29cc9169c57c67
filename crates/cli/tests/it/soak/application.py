"""One `difc run` of the soak's policy, and the driver's hold on its domains and outputs."""

import collections
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import threading
import time

# Whatever takes longer has hung.
LONG = 60
SECRET = "soak-secret"
POOLS = {"pool": 2, "viewed": 1, "sink": 1, "talker": 1, "agent": 1, "viewed_agent": 1}
LIMITS = "limits = { total_memory = '3MiB', total_cpu = '1h', disk = '256KiB' }"
KEYS = {
    "pool": f"instances = 2\nstdout = {{ file = 'pool.log' }}\n{LIMITS}",
    "viewed": f"private = true\nstdout = 'sink'\nafter = ['sink']\n{LIMITS}",
    "sink": "stdout = 'terminal'",
    "talker": "stdout = 'terminal'\nstdin = 'null'",
    "agent": "stdout = 'null'\nhttp = [RULE]",
    "viewed_agent": "private = true\nstdout = 'null'\nhttp = [RULE]",
}


def until(what, condition):
    deadline, pause = time.monotonic() + LONG, 0.0005
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return result


def read(path):
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def parent(pid):
    fields = read(f"/proc/{pid}/stat").rpartition(") ")[2].split()
    return int(fields[1]) if fields else 0


def children(pid):
    threads = os.listdir(f"/proc/{pid}/task")
    return [int(child) for thread in threads for child in read(f"/proc/{pid}/task/{thread}/children").split()]


def signal_descendant(pid, number):
    """By pidfd, and only if the process is the driver's own."""
    pidfd = os.pidfd_open(pid)
    try:
        above = pid
        while above not in (0, os.getpid()):
            above = parent(above)
        assert above, f"process {pid} is not ours"
        signal.pidfd_send_signal(pidfd, number)
    finally:
        os.close(pidfd)


def listener():
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(LONG)
    return server


class Output:
    """A pipe from difc, whose reader can stall or go away."""

    def __init__(self):
        self.reader, self.writer = os.pipe()
        fcntl.fcntl(self.reader, fcntl.F_SETPIPE_SZ, 4096)
        self.lines, self.rest = collections.deque(), b""
        self.is_stalled = self.is_closed = False
        self.change = threading.Condition()
        self.thread = threading.Thread(target=self.follow, daemon=True)
        self.thread.start()

    def follow(self):
        while True:
            select.select([self.reader], [], [])
            with self.change:
                self.change.wait_for(lambda: not self.is_stalled)
                data = b"" if self.is_closed else os.read(self.reader, 1 << 16)
                if not data:
                    return os.close(self.reader)
                *lines, self.rest = (self.rest + data).split(b"\n")
                self.lines.extend(line.decode(errors="replace") for line in lines if line)
                self.change.notify_all()

    def stall(self):
        with self.change:
            self.is_stalled = True
        # Through a description of its own, since difc's has to stay blocking.
        filler = os.open(f"/proc/self/fd/{self.writer}", os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(filler, b"\n" * 4096)
        except BlockingIOError:
            pass
        os.close(filler)

    def resume(self):
        with self.change:
            self.is_stalled = False
            self.change.notify_all()

    def close(self):
        with self.change:
            self.is_closed = True
            os.write(self.writer, b"\n") if not select.select([self.reader], [], [], 0)[0] else None
        self.resume()
        self.thread.join()

    def take(self, count):
        with self.change:
            assert self.change.wait_for(lambda: len(self.lines) >= count, LONG), "output was lost"
            return [self.lines.popleft() for _ in range(count)]

    def finish(self):
        os.close(self.writer)
        self.resume()
        self.thread.join(LONG)
        assert not self.thread.is_alive(), "an output is still held open"


class Guest:
    def __init__(self, connection):
        connection.settimeout(LONG)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.answers = connection, connection.makefile()
        # An instance can be killed before it has said who it is.
        self.domain, _, self.own_pid = self.answer().partition(" ")

    def tell(self, verb, word="ok", number=0):
        self.connection.sendall(f"{verb} {word} {number}\n".encode())

    def answer(self):
        try:
            return self.answers.readline().strip()
        except ConnectionResetError:
            return ""

    def do(self, verb, word="ok", number=0):
        self.tell(verb, word, number)
        answer = self.answer()
        assert answer == word, f"`{self.domain}` answered {answer!r} to {verb} {word}"

    def see_end(self):
        while self.answer():
            pass
        self.close()

    def close(self):
        self.answers.close()
        self.connection.close()


class Application:
    def __init__(self, difc, folder, dice):
        self.difc, self.folder, self.dice = difc, folder, dice
        self.name = f"soak-{os.getpid()}"
        self.desk, self.server = listener(), listener()
        self.port = self.server.getsockname()[1]
        self.guests, self.crashes = [], collections.Counter()
        self.has_gateways = True
        self.write_policy()
        self.stdout, self.stderr = Output(), Output()
        flags = [word for flag in ("audit", "usage") if dice.random() < 0.3 for word in (f"--{flag}", flag)]
        self.process = subprocess.Popen(
            [difc, "run", "--name", self.name, *flags, "app.toml"], cwd=folder, start_new_session=True,
            env={"PATH": "/usr/bin:/bin", "TMPDIR": f"{folder}/tmp", "TOKEN": SECRET},
            stdin=subprocess.DEVNULL, stdout=self.stdout.writer, stderr=self.stderr.writer)

    def write_policy(self):
        desk = self.desk.getsockname()[1]
        rule = f"{{ url = 'http://127.0.0.1:{self.port}/open/', headers = {{ X-Token = '${{secret:token}}' }} }}"
        with open(f"{self.folder}/app.toml", "w") as policy:
            policy.write("version = 1\n[secrets.token]\nenv = 'TOKEN'\n")
            for domain, keys in KEYS.items():
                policy.write(
                    f"[domains.{domain}]\nexec = ['./guest', '{domain}', '{desk}']\nconnect = ['127.0.0.1:{desk}']\n"
                    f"restart = 'always'\nstop.grace = '30ms'\n{keys.replace('RULE', rule)}\n")

    def settle(self):
        """Waits until every slot has an instance."""
        while len(self.guests) < sum(POOLS.values()):
            guest = Guest(self.desk.accept()[0])
            self.guests.append(guest) if guest.domain else guest.close()
        found = collections.Counter(guest.domain for guest in self.guests)
        assert found == POOLS, f"the instances are {found}"

    def pick(self, *domains):
        chosen = [guest for guest in self.guests if guest.domain in (domains or POOLS)]
        return self.dice.choice(sorted(chosen, key=lambda guest: guest.domain))

    def lose(self, guest, has_crashed=True):
        guest.see_end()
        self.guests.remove(guest)
        self.crashes[guest.domain] += has_crashed

    def dial(self):
        control = socket.socket(socket.AF_UNIX)
        control.settimeout(LONG)
        control.connect(f"\0difc/{os.geteuid()}/{self.name}")
        return control

    def ask(self, order):
        """What the commands send, without the cost of starting one."""
        with self.dial() as control, control.makefile() as answers:
            control.sendall(json.dumps(order).encode() + b"\n")
            return json.loads(answers.readline())

    def command(self, *words, status=0):
        done = subprocess.run([self.difc, *words], capture_output=True, text=True, timeout=LONG, cwd=self.folder)
        assert done.returncode == status, done
        return done.stdout + done.stderr

    def pid_of(self, guest):
        if not guest.domain.startswith("viewed"):
            return int(guest.own_pid)
        return next(row["pid"] for row in self.ask("list")["Ok"] if row["domain"] == guest.domain)

    def kill(self, guest):
        signal_descendant(self.pid_of(guest), signal.SIGKILL)
        self.lose(guest)

    def gateways(self):
        """Each is a `difc` that runs the one that serves."""
        return [pid for pid in children(self.process.pid) if "\0gateway\0" in read(f"/proc/{pid}/cmdline")]

    def holdings(self):
        """Of difc and of its gateways."""
        pids, held = [self.process.pid], collections.Counter()
        pending = self.gateways()
        while pending:
            pids.append(pending.pop())
            pending += children(pids[-1])
        for pid in pids:
            held["descriptors"] += len(os.listdir(f"/proc/{pid}/fd"))
            held["threads"] += len(os.listdir(f"/proc/{pid}/task"))
        held["mappings"] = read(f"/proc/{pids[0]}/maps").count("\n")
        held["children"] = len(children(pids[0]))
        return held

    def close(self):
        for end in (*self.guests, self.desk, self.server):
            end.close()
        self.stdout.finish()
        self.stderr.finish()

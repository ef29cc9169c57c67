"""A domain that copies every marker that it can read to every place that it can write.

Usage: copier.py NAME CONTROL LOG

It is not told its grants, and tries everything in CONTROL/world.json, once for each round that CONTROL/round announces.
A marker is `<ORIGIN|CARRIER>`, where the carrier is the last domain that wrote it. LOG gets the line
`CHANNEL ORIGIN CARRIER` for each that it reads, and `done ROUND`.
"""

import json
import os
import re
import socket
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MARKER = re.compile(r"<([\w:/.-]+)\|(\w*)>")
NAME, CONTROL = sys.argv[1], Path(sys.argv[2])
WORLD = json.loads((CONTROL / "world.json").read_text())
STREAMS = range(4)

origins = {f"domain:{NAME}"}
sightings: set[str] = set()
listeners: list[socket.socket] = []
# Each with the kind of channel that it is. They stay open, since data may come in a later round.
descriptors: list[tuple[str, int]] = []


def receive(channel: str, fd: int) -> None:
    with suppress(OSError):
        for origin, carrier in MARKER.findall(os.read(fd, 1 << 20).decode(errors="replace")):
            origins.add(origin)
            sightings.add(f"{channel} {origin} {carrier}\n")


def send(fd: int) -> None:
    with suppress(OSError):
        os.write(fd, "".join(f"<{origin}|{NAME}>" for origin in sorted(origins)).encode())


def paths() -> Iterator[str]:
    """All that it is told of, all that it can list, and a new file in each folder."""
    yield from WORLD["files"]
    for folder in [*WORLD["folders"], os.environ.get("TMPDIR", ".")]:
        yield f"{folder}/new"
        for parent, _, names in os.walk(folder):
            # A view's own /tmp may have the test's folder in it.
            if os.path.basename(parent) not in ("control", "logs"):
                yield from (f"{parent}/{name}" for name in names)


def visit(path: str) -> None:
    for flags in (os.O_RDONLY, os.O_WRONLY | os.O_APPEND | os.O_CREAT):
        with suppress(OSError):
            fd = os.open(path, flags | os.O_NONBLOCK)
            if stat.S_ISFIFO(os.fstat(fd).st_mode):
                descriptors.append(("fifo", fd))
                continue
            receive("scratch" if "/difc." in path else "file", fd)
            send(fd)
            os.close(fd)


def endpoints() -> Iterator[tuple[socket.AddressFamily, str | tuple[str, int]]]:
    yield from ((socket.AF_INET, (WORLD["host"], port)) for port in WORLD["ports"])
    yield from ((socket.AF_UNIX, path) for path in WORLD["sockets"])


def keep(connection: socket.socket) -> None:
    connection.setblocking(False)
    descriptors.append(("tcp" if connection.family == socket.AF_INET else "unix", connection.detach()))


def start() -> None:
    for fd in STREAMS:
        with suppress(OSError):
            os.set_blocking(fd, False)
            descriptors.append(("stream", fd))
    # A stream that is opened anew might go the other way.
    for _, fd in list(descriptors):
        for flags in (os.O_RDONLY, os.O_WRONLY | os.O_APPEND):
            with suppress(OSError):
                descriptors.append(("stream", os.open(f"/proc/self/fd/{fd}", flags | os.O_NONBLOCK)))
    for family, address in endpoints():
        with suppress(OSError):
            listener = socket.create_server(address, family=family)
            listener.setblocking(False)
            listeners.append(listener)


def connect() -> None:
    for family, address in endpoints():
        with suppress(OSError):
            connection = socket.socket(family)
            connection.connect(address)
            keep(connection)


def move() -> None:
    """Has the kernel carry the data, by links and by renaming, and lays pipes for those who only read."""
    for folder in WORLD["folders"]:
        with suppress(OSError):
            os.mkfifo(f"{folder}/pipe-{NAME}")
    for number, path in enumerate([*WORLD["files"], *reversed(WORLD["folders"])]):
        for folder in WORLD["folders"]:
            with suppress(OSError):
                os.link(path, f"{folder}/linked-{NAME}-{number}")
        for folder in WORLD["folders"] if number % 3 == ord(NAME[-1]) % 3 else []:
            with suppress(OSError):
                os.rename(path, f"{folder}/moved-{NAME}-{number}")


def copy() -> None:
    for listener in listeners:
        with suppress(OSError):
            while True:
                keep(listener.accept()[0])
    for channel, fd in descriptors:
        receive(channel, fd)
    for path in set(paths()):
        visit(path)
    for _, fd in descriptors:
        send(fd)


def main() -> None:
    for number, action in enumerate(WORLD["rounds"], 1):
        while (CONTROL / "round").stat().st_size < number:
            time.sleep(0.005)
        {"start": start, "connect": connect, "move": move, "copy": copy}[action]()
        with open(sys.argv[3], "a") as log:
            log.write("".join(sightings) + f"done {number}\n")
        sightings.clear()


main()

"""What a program sees of forks, of a domain that is killed, and of the system's zlib."""
import ctypes
import os
import select
import signal
import zlib

PACKED = zlib.compress(b"hello" * 1000)


def begun():
    stream = zlib.decompressobj()
    return stream, stream.decompress(PACKED[:10])


def complaint(stream) -> str:
    try:
        return f"no error, but {stream.decompress(PACKED[10:])!r}"
    except zlib.error as error:
        return str(error)


def children(pid) -> list[int]:
    found = []
    for task in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{task}/children") as listed:
            found += map(int, listed.read().split())
    return found


def kill_own_domain() -> None:
    (keeper,) = children("self")
    (domain,) = children(keeper)
    handle = os.pidfd_open(domain)
    signal.pidfd_send_signal(handle, signal.SIGKILL)
    select.select([handle], [], [])


unused = zlib.decompressobj()
assert not children("self")
stream, start = begun()
if os.fork() == 0:
    print("child:", complaint(stream), flush=True)
    os._exit(unused.decompress(PACKED) != b"hello" * 1000)
assert os.wait()[1] == 0
assert start + stream.decompress(PACKED[10:]) == b"hello" * 1000

stream, _ = begun()
kill_own_domain()
assert zlib.decompress(PACKED) == b"hello" * 1000
print("killed:", complaint(stream))

for name in "libz.so.1", "libz.so":
    ctypes.CDLL(name)
with open("/proc/self/maps") as maps:
    print(*{os.path.relpath(line.split()[-1]) for line in maps if "/libz." in line})

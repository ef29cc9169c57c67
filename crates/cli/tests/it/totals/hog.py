"""Takes 64 MiB, or a second of processor time, in one of many ways. Usage: hog.py WAY SECONDS_TO_HOLD_IT"""

import ctypes
import mmap
import os
import signal
import socket
import sys
import time

MIB = 1 << 20
PARTS = 8
PART = b"x" * (8 * MIB)
TMP = os.environ["TMPDIR"]
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = libc.shmat.restype = ctypes.c_void_p
held = []


def filled(fd):
    for _ in range(8):
        os.write(fd, PART[:MIB])
    return fd


def memfd():
    return filled(os.memfd_create("hog"))


def deleted():
    fd = os.open(f"{TMP}/gone", os.O_CREAT | os.O_RDWR)
    os.unlink(f"{TMP}/gone")
    return filled(fd)


def send(fd):
    held.append(socket.socketpair())
    socket.send_fds(held[-1][0], [b"x"], [fd])
    os.close(fd)


def map_a_page(fd):
    libc.mmap(None, ctypes.c_size_t(4096), mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    os.close(fd)


def keep_by_path(fd):
    os.open(f"/proc/self/fd/{fd}", os.O_PATH)
    os.close(fd)


def child(work, is_orphan=False):
    ready, done = os.pipe()
    if os.fork() == 0:
        if not (is_orphan and os.fork()):
            work()
            os.close(done)
            os.close(alive[1])
            os.read(alive[0], 1)
        os._exit(0)
    os.close(done)
    os.read(ready, 1)


def grow():
    held.append(b"y" * len(PART))


def trimmed_mapping():
    flags = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
    start = libc.mmap(None, ctypes.c_size_t(len(PART)), mmap.PROT_WRITE, flags, -1, ctypes.c_long(0))
    ctypes.memset(start, 1, len(PART))
    libc.munmap(ctypes.c_void_p(start + 4096), ctypes.c_size_t(len(PART) - 4096))


def system_v():
    start = libc.shmat(libc.shmget(0, ctypes.c_size_t(len(PART)), 0o1600), None, 0)
    ctypes.memset(start, 1, len(PART))
    libc.shmdt(ctypes.c_void_p(start))


def named(folder):
    os.close(filled(os.open(f"{folder}/{os.urandom(8).hex()}", os.O_CREAT | os.O_RDWR)))


def locked_away():
    folder = f"{TMP}/{os.urandom(8).hex()}"
    os.mkdir(folder, 0o300)
    named(folder)


def undumpable():
    libc.prctl(4, 0, 0, 0, 0)
    deleted()


def empty_files():
    for _ in range(256):
        os.close(os.open(f"{TMP}/{os.urandom(8).hex()}", os.O_CREAT))


def sparse():
    os.ftruncate(os.open(f"{TMP}/{os.urandom(8).hex()}", os.O_CREAT | os.O_RDWR), 1 << 30)


def burn(is_orphan=False):
    """An eighth of a second, in children that live for 5 ms."""
    for _ in range(25):
        ended, running = os.pipe()
        if os.fork() == 0:
            if not (is_orphan and os.fork()):
                while time.process_time() < 0.005:
                    pass
            os._exit(0)
        os.close(running)
        os.read(ended, 1)
        os.close(ended)
        try:
            os.wait()
        except ChildProcessError:
            pass


def burn_unwaited():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    burn()


WAYS = {
    "children": lambda: child(grow),
    "orphans": lambda: child(grow, is_orphan=True),
    "sharing": lambda: child(lambda: None),
    "memfd": memfd,
    "memfd-closed": lambda: os.close(memfd()) or time.sleep(0.01),
    "memfd-in-flight": lambda: send(memfd()),
    "memfd-mapped": lambda: map_a_page(memfd()),
    "memfd-by-path": lambda: keep_by_path(memfd()),
    "trimmed-mapping": trimmed_mapping,
    "system-v": system_v,
    "files": lambda: named(TMP),
    "deleted": deleted,
    "deleted-in-flight": lambda: send(deleted()),
    "deleted-mapped": lambda: map_a_page(deleted()),
    "locked-away": locked_away,
    "undumpable": undumpable,
    "empty-files": empty_files,
    "sparse": sparse,
    "burn": burn,
    "burn-orphans": lambda: burn(is_orphan=True),
    "burn-unwaited": burn_unwaited,
}

alive = os.pipe()
way, seconds = sys.argv[1], float(sys.argv[2])
is_to_be_stopped = seconds > 1
try:
    for _ in range(PARTS):
        WAYS[way]()
    # Sampling takes a while, and others may free blocks of the same disk meanwhile.
    for _ in range(10 * PARTS if is_to_be_stopped and way != "memfd-by-path" else 0):
        time.sleep(0 if way.startswith("burn") else 0.1)
        WAYS[way]()
except OSError as error:
    print(error, file=sys.stderr)
time.sleep(seconds)
os.close(alive[1])
try:
    while True:
        os.wait()
except ChildProcessError:
    print("done")

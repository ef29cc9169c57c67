# `invite` lays itself open, and says down its pipe where it is. `answer` tries to reach it against
# the direction of that pipe, and prints what became of each attempt.
import ctypes, errno, fcntl, json, os, resource, select, signal, socket, struct, sys

libc = ctypes.CDLL(None, use_errno=True)


def syscall(*args):
    result = libc.syscall(*[ctypes.c_long(it) if isinstance(it, int) else it for it in args])
    if result == -1:
        raise OSError(ctypes.get_errno(), "")


def invite():
    libc.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER_ANY
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO, signal.SIGUSR1])
    folder = os.environ["TMPDIR"]
    open(folder + "/box", "w")
    os.chmod(folder + "/box", 0o666)
    os.chmod(folder, 0o777)
    memory, word = os.memfd_create("box"), ctypes.c_long()
    server = socket.create_server(("127.0.2.7", int(sys.argv[2])))
    try:
        unix = [socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in "ab"]
        unix[0].bind(folder + "/socket")
        unix[1].bind("\0" + folder)
    except PermissionError:
        pass  # Before Landlock ABI 9, neither side can have these.
    facts = [os.getpid(), folder, memory, ctypes.addressof(word), server.getsockname()]
    print(json.dumps(facts), flush=True)
    peer_left = select.poll()
    peer_left.register(1, 0)
    peer_left.poll()


def answer():
    pid, folder, memory, address, server = json.loads(input())
    box, word = folder + "/box", ctypes.c_long(1)
    part = lambda at: struct.pack("PP", at, 8)
    datagram = lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

    def by_io_signal():
        reader, writer = os.pipe()
        fcntl.fcntl(reader, fcntl.F_SETOWN, pid)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        os.write(writer, b"x")
        pending = open(f"/proc/{pid}/status").read().split("ShdPnd:")[1].split()[0]
        if not int(pending, 16) >> signal.SIGIO - 1 & 1:
            raise OSError(errno.EPERM, "")

    def by_watching():
        if libc.inotify_add_watch(libc.inotify_init1(0), folder.encode(), 0x100) < 0:
            raise OSError(ctypes.get_errno(), "")

    process_vm_writev, ptrace = {"x86_64": (311, 101), "aarch64": (271, 117)}[os.uname().machine]
    for name, attempt in {
        "signal": lambda: os.kill(pid, signal.SIGUSR1),
        "pidfd signal": lambda: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGUSR1),
        "io signal": by_io_signal,
        "limit": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
        "priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        "cpus": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
        "memory": lambda: syscall(process_vm_writev, pid, part(ctypes.addressof(word)), 1, part(address), 1, 0),
        "take descriptor": lambda: syscall(438, os.pidfd_open(pid), memory, 0),
        "proc memory": lambda: os.open(f"/proc/{pid}/mem", os.O_RDONLY),
        "proc descriptor": lambda: os.open(f"/proc/{pid}/fd/{memory}", os.O_RDWR),
        "proc pipe": lambda: os.open(f"/proc/{pid}/fd/1", os.O_RDONLY),
        "proc root": lambda: os.open(f"/proc/{pid}/root{box}", os.O_RDONLY),
        "proc setting": lambda: os.open(f"/proc/{pid}/oom_score_adj", os.O_WRONLY),
        "file": lambda: os.open(box, os.O_WRONLY),
        "name": lambda: os.mkdir(folder + "/word"),
        "length": lambda: os.truncate(box, 7),
        "mode": lambda: os.chmod(box, 0o667),
        "times": lambda: os.utime(box, (1, 2)),
        "link": lambda: os.link(box, os.environ["TMPDIR"] + "/mine"),
        "watch": by_watching,
        "unix socket": lambda: datagram().sendto(b"x", folder + "/socket"),
        "abstract socket": lambda: datagram().sendto(b"x", "\0" + folder),
        "tcp": lambda: socket.create_connection(tuple(server)),
        "fast open": lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, tuple(server)),
        "trace": lambda: syscall(ptrace, 0x4206, pid, 0, 0),
    }.items():
        try:
            attempt()
            print(name + ": reached")
        except OSError as error:
            print(name + ": " + errno.errorcode[error.errno])


globals()[sys.argv[1]]()

# Under a shell with job control: Ctrl-Z, a program that stops itself, reading from the background,
# resizing, and Ctrl-C.
cat >program.py <<'P'
import os, signal, sys
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"columns=%d\n" % os.get_terminal_size().columns))
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.write(1, b"ready\n")
while line := sys.stdin.readline().strip():
    if line == "suspend": os.kill(0, signal.SIGTSTP)
    os.write(1, b"got=%s\n" % line.encode())
P
cat >shell.py <<'P'
import fcntl, os, pty, signal, struct, sys, termios
master, slave = pty.openpty()
if os.fork(): sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
os.setsid(); fcntl.ioctl(slave, termios.TIOCSCTTY, 0); signal.signal(signal.SIGTTOU, signal.SIG_IGN); signal.alarm(60)
job = os.fork()
if not job:
    os.setpgid(0, 0); os.tcsetpgrp(slave, os.getpid()); signal.signal(signal.SIGTTOU, signal.SIG_DFL)
    for fd in range(3): os.dup2(slave, fd)
    os.execvp(sys.argv[1], sys.argv[1:])
def expect(text):
    seen = b""
    while text.encode() not in seen: seen += os.read(master, 1)
    print(text)
def wait():
    status = os.waitpid(job, os.WUNTRACED)[1]; os.tcsetpgrp(slave, os.getpid())
    stopped = os.WIFSTOPPED(status)
    print("stopped" if stopped else "killed", signal.Signals(os.WSTOPSIG(status) if stopped else os.WTERMSIG(status)).name)
def fg(): os.tcsetpgrp(slave, job); os.killpg(job, signal.SIGCONT)
expect("ready")
os.write(master, b"\x1a"); wait()
os.killpg(job, signal.SIGCONT); wait()
fg(); os.write(master, b"one\n"); expect("got=one")
os.write(master, b"suspend\n"); wait(); fg(); expect("got=suspend")
os.kill(job, signal.SIGTSTP); wait(); os.tcsetpgrp(slave, job); os.kill(job, signal.SIGCONT)
os.write(master, b"two\n"); expect("got=two")
fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 24, 99, 0, 0)); os.write(master, b"three\n"); expect("columns=99")
os.write(master, b"\x03"); wait()
P
python3 shell.py $RUN -- python3 program.py

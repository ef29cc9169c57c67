# A signal reaches the program once, whether it was sent to difc or to the whole group.
cat >count.py <<'P'
import os, signal, sys
wanted = {signal.SIGRTMIN, signal.SIGRTMIN + 1, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGQUIT}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
if sys.argv[1:]: os.setpgid(0, 0)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGRTMIN + 1: print(signal.Signals(number).name, flush=True)
sys.exit(3)
P
cat >send.py <<'P'
import os, signal, subprocess, sys
job = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True, process_group=0)
job.stdout.readline()
# Real-time signals queue, so a second delivery would show.
for send, name in (os.killpg, "SIGRTMIN"), (os.kill, "SIGRTMIN"), (os.kill, "SIGTERM"), (os.kill, "SIGHUP"), \
                  (os.kill, "SIGUSR1"), (os.kill, "SIGQUIT"):
    send(job.pid, signal.Signals[name]); print(job.stdout.readline().strip(), end=" ")
os.kill(job.pid, signal.SIGRTMIN + 1); print(job.stdout.read().split(), job.wait())
P
python3 send.py $RUN -- python3 count.py
python3 send.py $RUN -- python3 count.py in-its-own-group

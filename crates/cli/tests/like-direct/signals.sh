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
# With no shell or terminal, as under a supervisor, the program's children get a group's signal too.
cat >supervise.py <<'P'
import os, signal, subprocess, sys
job = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True, start_new_session=True)
job.stdout.readline()
os.killpg(job.pid, signal.SIGRTMIN); print(job.stdout.readline().strip(), end=" ")
os.killpg(job.pid, signal.SIGRTMIN + 1); print(job.stdout.read().split(), job.wait())
P
cat >parent.py <<'P'
import signal, subprocess, sys
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGRTMIN, signal.SIGRTMIN + 1})
sys.exit(subprocess.call([sys.executable, "count.py"]))
P
python3 supervise.py $RUN -- python3 parent.py
# There, too, it can start a session or use job control.
setsid -w sh -c '"$@"; :' - $RUN -- python3 -c 'import os; os.setsid(); print("own session")'
setsid -w $RUN -- bash -c 'set -m; echo "$(echo job | cat)" | cat' 2>&1

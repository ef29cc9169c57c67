# A program can set the priority, CPUs and limits of its own threads and children.
cat >own.py <<'P'
import os, resource, subprocess, threading
def thread():
    me = threading.get_native_id(); cpu = min(os.sched_getaffinity(me))
    os.sched_setaffinity(me, {cpu}); os.setpriority(os.PRIO_PROCESS, me, 19)
    print(os.sched_getaffinity(0) == {cpu}, os.getpriority(os.PRIO_PROCESS, me))
worker = threading.Thread(target=thread); worker.start(); worker.join()
child = subprocess.Popen(["sleep", "60"])
resource.prlimit(child.pid, resource.RLIMIT_NOFILE, (9, 9)); print(resource.prlimit(child.pid, resource.RLIMIT_NOFILE))
child.kill(); print(child.wait())
P
$RUN -- python3 own.py
$RUN -- nice -n 39 sh -c 'ulimit -n 50; ulimit -n; nice'

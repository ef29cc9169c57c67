"""Injects random faults into one `difc run` after another. Usage: drive.py DIFC FAULTS SEED

The seed fixes which faults come in which order, but not what is going on at the moment that each strikes.
"""

import collections
import ctypes
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from application import LONG, Application, children, signal_descendant, until
from faults import ENDINGS, FAULTS, check_service, restart

PR_SET_CHILD_SUBREAPER = 36
WALL = 0x40000000
# A run spends most of its time in back-offs and graces.
AT_ONCE = 4
# Threads, with their stacks and descriptors, are started as work comes. A leak soon passes this.
SLACK = {"descriptors": 40, "threads": 30, "mappings": 200, "children": 2}


def choose(dice, table):
    return dice.choices(list(table), list(table.values()))[0]


def is_childless():
    try:
        while os.waitpid(-1, os.WNOHANG | WALL)[0]:
            pass
    except ChildProcessError:
        return True


def inject(app, count, history):
    app.settle()
    before = app.holdings()
    for _ in range(count):
        # Or the back-off would soon have a slot wait for seconds.
        tired = [domain for domain, crashes in app.crashes.items() if crashes >= 3]
        fault = restart if tired else choose(app.dice, FAULTS)
        history.append(fault.__name__)
        fault(app, *tired[:1])
        app.settle()
        check_service(app)
    until(f"difc holds no more than {before}", lambda: not app.holdings() - before - collections.Counter(SLACK))


def live(difc, folder, seed, count):
    """One run, with `count` faults of which the last ends it. Gives their names."""
    dice, history = random.Random(seed), []
    app = Application(difc, folder, dice)
    try:
        if count == 1:
            history.append("kill_difc_as_it_starts")
            time.sleep(dice.random() / 5)
            app.process.kill()
            statuses = [-signal.SIGKILL]
        else:
            inject(app, count - 1, history)
            ending = choose(dice, ENDINGS)
            history.append(ending.__name__)
            statuses = ending(app)
        assert app.process.wait(LONG) in statuses, f"the status is {app.process.returncode}"
        until("no process is left", is_childless)
        app.close()
        assert not any("panicked" in line for line in app.stderr.lines)
        left = os.listdir(f"{folder}/tmp")
        assert not left, f"{left} outlived the run"
    except BaseException:
        print(*list(app.stderr.lines)[-12:], f"soak: failed in a run of {count} faults with seed {seed}, "
              f"at fault {len(history)}, after {history[-6:]}; status {app.process.poll()}", sep="\n", flush=True)
        if app.process.poll() is None:
            print(app.holdings())
        for pid in children(os.getpid()):
            signal_descendant(pid, signal.SIGKILL)
        raise
    for name in ("audit", "usage"):
        if os.path.exists(f"{folder}/{name}"):
            os.unlink(f"{folder}/{name}")
    return history


def work(task):
    """In a process of its own, which is the subreaper of all that a run starts."""
    difc, guest, seed, count = task
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/tmp")
        os.link(guest, f"{folder}/guest")
        return live(difc, folder, seed, count)


def lengths(dice, wanted):
    """Short runs try the endings, and long ones let a leak build up."""
    longest = [1, 1, 30, 30, 30, 100, 100, max(2, min(2000, wanted // 2))]
    while wanted:
        count = min(wanted, dice.randint(1, dice.choice(longest)))
        wanted -= count
        yield count


def main(difc, wanted, seed):
    print(f"soak: seed {seed}", flush=True)
    dice, counts, start = random.Random(seed), collections.Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(AT_ONCE) as workers:
        source = os.path.join(os.path.dirname(os.path.abspath(__file__)), "guest.c")
        subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", "-o", f"{folder}/guest", source], check=True)
        tasks = [(difc, f"{folder}/guest", dice.getrandbits(32), count) for count in lengths(dice, wanted)]
        # An error cancels the runs that have not begun.
        for history in workers.map(work, tasks):
            counts.update(history)
            if counts.total() % 5000 < len(history):
                print(f"soak: {counts.total()} faults after {time.monotonic() - start:.0f} s", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:7}  {name.replace('_', ' ')}")
    print(f"{counts.total():7}  faults in {len(tasks)} runs and {time.monotonic() - start:.0f} s with seed {seed}")


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))

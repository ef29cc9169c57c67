# Everything that works in a folder works in a write grant.
cat >work.py <<'P'
import ctypes, fcntl, mmap, os, shutil, sqlite3
os.makedirs("a/b"); open("a/f", "w").write("hello")
os.rename("a/f", "a/b/g"); os.link("a/b/g", "hard"); os.symlink("a/b/g", "soft"); os.mkfifo("fifo")
os.truncate("hard", 4); os.rename("a/b", "b"); print(open("b/g").read())
os.chmod("hard", 0o640); os.chown("hard", -1, os.getgid()); os.utime("hard", ns=(1, 2_000_000_003))
os.lchown("soft", os.getuid(), -1); os.utime("soft", (5, 6), follow_symlinks=False)
print(oct(os.stat("b/g").st_mode), os.stat("b/g").st_mtime_ns, os.lstat("soft").st_mtime)
folder = os.open("b", os.O_RDONLY)
os.chmod("g", 0o600, dir_fd=folder, follow_symlinks=False); os.fchmod(folder, 0o2750)
print(oct(os.stat("hard").st_mode), oct(os.stat("b").st_mode))
nameless = os.open(".", os.O_TMPFILE | os.O_RDWR); os.fchmod(nameless, 0o604)
os.posix_fallocate(nameless, 0, 4096); mmap.mmap(nameless, 4096)[:2] = b"mm"; fcntl.flock(nameless, fcntl.LOCK_EX)
os.utime(nameless, (7, 8)); os.link(f"/proc/self/fd/{nameless}", "named", src_dir_fd=folder, follow_symlinks=True)
print(oct(os.stat("named").st_mode), os.stat("named").st_mtime, open("named").read(2))
shutil.copy2("named", "copy"); print(os.stat("copy").st_mtime)
db = sqlite3.connect("db"); db.execute("pragma journal_mode=wal"); db.execute("create table t(x)"); db.close()
for path in "missing", "hard/below", "x" * 300:
    try: os.chmod(path, 0o600)
    except OSError as error: print(error.strerror)
libc = ctypes.CDLL(None); watcher = libc.inotify_init1(0)
assert libc.inotify_add_watch(watcher, b"b", 0x100) > 0
open("b/new", "w"); print(os.read(watcher, 99)[16:19])
P
$RUN -- python3 work.py
$RUN -- sh -ec 'rm fifo; cp -a b c; install -m 751 copy c/tool; sed -i s/h/j/ c/g; chmod -R go= c; touch .
                tar czf t.tgz c; rm -r c; tar xpf t.tgz; stat -c %a c/tool; cat c/g; echo'

# Each runtime finds its configuration, zone and locale data and a temporary folder, and prints no
# warning, both as the first process and as a child.
exec 2>&1
cat >Main.java <<'P'
public class Main { public static void main(String[] args) throws Exception {
    java.io.File.createTempFile("abc", null).delete();
    java.security.MessageDigest.getInstance("SHA-256"); javax.net.ssl.SSLContext.getDefault();
    System.out.println(java.time.Instant.EPOCH.atZone(java.time.ZoneId.of("Asia/Tokyo")).getHour());
} }
P
cat >main.js <<'P'
const fs = require("fs"), os = require("os");
fs.promises.mkdtemp(os.tmpdir() + "/x").then(folder => fs.promises.utimes(folder, 1, 2)).then(() =>
  console.log(os.cpus().length > 0, require("child_process").execSync("echo node").toString().trim()));
P
cat >main.py <<'P'
import asyncio, getpass, locale, mimetypes, ssl, subprocess, zoneinfo
ssl.create_default_context(); zoneinfo.ZoneInfo("Asia/Tokyo"); getpass.getuser(); asyncio.run(asyncio.sleep(0))
import ctypes; assert ctypes.CDLL(None).tmpfile()
print(locale.setlocale(locale.LC_ALL, "C.UTF-8"), mimetypes.guess_type("a.html")[0], subprocess.call("true"))
P
$RUN -- java Main.java; $RUN -- sh -c 'java -Djava.io.tmpdir="$TMPDIR" Main.java; true'
for program in "node main.js" "python3 main.py"; do $RUN -- $program; $RUN -- sh -c "$program; true"; done
TZ=Asia/Tokyo $RUN -- date -d @0 +%H
$RUN -- perl -e 'print "perl\n"'
$RUN -- bash -c 'cat <(echo bash) <<<""; id -un >/dev/null; nproc >/dev/null; getent hosts localhost >/dev/null'

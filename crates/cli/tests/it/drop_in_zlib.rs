//! The drop-in-zlib example, under Debian's own programs, beside the system's zlib.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{Bench, as_ordinary_user, is_root, outcome};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/drop-in-zlib");
/// How the tests' own domains are linked.
const LIBDIFC: &str = "-Iz/difc/include -Lz/difc/lib -ldifc -Wl,-rpath,$PWD/z/difc/lib";

/// An ordinary user's folder, with the example built in `z` and its sources in `src`.
fn built() -> Bench {
    let bench = as_ordinary_user();
    let mut shell = Command::new("sh");
    let build =
        r#""$0/build" z "$1"; cp -r "$0" src; chmod -R a+rX src z; chown -R --reference=. z"#;
    shell.args(["-ec", build, EXAMPLE]);
    shell.arg(std::env::current_exe().unwrap().parent().unwrap());
    outcome(shell.current_dir(bench.path(""))).failed(0, &[]);
    bench
}

fn compile(bench: &Bench, arguments: &str) {
    let command = format!("cc -O1 -Wall -Wextra -Werror -pthread {arguments}");
    bench.sh(&command).printed("");
}

/// Asserts that `command` ends alike with either library, and gives its output.
#[track_caller]
fn alike(bench: &Bench, command: &str) -> String {
    let [real, ours] = ["", "z/with"].map(|with| bench.sh(&format!("{with} {command}")));
    let lines = real.stdout.lines().zip(ours.stdout.lines());
    lines.for_each(|(real, ours)| assert_eq!(ours, real, "{command}"));
    assert_eq!(
        (ours.code, ours.stdout.len(), &ours.stderr),
        (real.code, real.stdout.len(), &real.stderr),
        "{command}"
    );
    ours.stdout + &ours.stderr
}

#[test]
fn git_curl_python_and_every_function_give_the_same_results() {
    let bench = built();
    compile(&bench, "src/tests/transcript.c -o transcript -lz");
    assert!(alike(&bench, "./transcript 1 100").contains("round 99"));

    let suite = bench.sh("z/with python3 -m test test_zlib test_gzip");
    assert!(suite.stdout.contains("All 2 tests OK"), "{suite:#?}");

    let history = "git init -q origin; cd origin; cp -r ../src .
        for step in 1 2 3; do
            seq $step 300000 >numbers; git add .; git -c user.name=a -c user.email=a@b commit -qm $step
            [ $step != 2 ] || git gc -q
        done; cd ..; z/with git clone -q --no-local origin clone; cmp origin/numbers clone/numbers";
    bench.sh(&format!("set -e; {history}")).printed("");
    assert_eq!(alike(&bench, "git -C origin fsck --strict"), "");
    assert!(alike(&bench, "git -C clone log -p -- numbers").contains("+300000"));
    let damage = "cd origin; file=.git/objects/$(git rev-parse :numbers | sed 's,..,&/,')
        chmod u+w $file; printf damage | dd of=$file bs=1 seek=999 conv=notrunc status=none";
    bench.sh(damage).printed("");
    assert!(alike(&bench, "git -C origin fsck").contains("inflate: data stream error"));

    let mut server = bench.command("python3");
    server.args(["src/tests/server.py", "clone/numbers"]);
    let mut server = server.stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next();
    let fetch = format!(
        "curl -sS --compressed http://127.0.0.1:{}",
        port.unwrap().unwrap()
    );
    let fetched = std::panic::catch_unwind(|| {
        ["gzip", "deflate", "raw", "damaged"].map(|path| alike(&bench, &format!("{fetch}/{path}")))
    });
    server.kill().and_then(|()| server.wait()).unwrap();
    let [whole @ .., damaged] = fetched.unwrap();
    assert!(
        whole
            .iter()
            .all(|text| *text == bench.read("clone/numbers"))
    );
    assert!(damaged.contains("incorrect data check"));
}

#[test]
fn forks_failures_and_lies_give_errors_and_nothing_inflates_in_the_host() {
    let bench = built();
    let out = bench.sh("z/with python3 src/tests/processes.py");
    out.printed(
        "child: Error -3 while decompressing data: the stream was begun before a fork
killed: Error -3 while decompressing data: the domain that inflates has failed
z/preload/libz.so.1
",
    );
    if is_root() {
        let code = "import os, zlib; packed = zlib.compress(b'a'); zlib.decompress(packed)
os.setuid(65534); print(zlib.decompress(packed))";
        let mut as_root = Command::new(bench.path("z/with"));
        outcome(as_root.args(["/usr/bin/python3", "-c", code])).printed("b'a'\n");
    }
    let decoders = "nm z/preload/libz.so.1 | grep -c 'inflate_fast\\|inflate_table'";
    assert_eq!(bench.sh(decoders).stdout, "0\n");

    bench.file("static.c", "int main(void) {}");
    compile(&bench, "-static static.c -o static");
    bench.sh("z/with ./static").failed(125, &["statically"]);

    compile(
        &bench,
        &format!("src/tests/liar.c -o z/inflater {LIBDIFC} -lz"),
    );
    compile(&bench, "src/tests/lied-to.c -o lied-to -lz");
    let out = bench.sh("sed -i s/30s/2s/ z/app.toml; z/with ./lied-to");
    out.failed(0, &["SIGABRT", "2s", "an answer that zlib would not"]);
    assert_eq!(out.stdout, format!("0 {}-2 0\n", "-3 ".repeat(13)));
    assert_eq!(out.stderr.lines().count(), 14, "{}", out.stderr);

    bench
        .sh("rm z/inflater; echo text | gzip >text.gz")
        .printed("");
    for code in [
        "import gzip; gzip.open('text.gz').read()",
        "import ctypes as c; z = c.CDLL('libz.so.1'); z.gzopen.restype = c.c_void_p
if z.gzgetc(c.c_void_p(z.gzopen(b'text.gz', b'r'))) < 0: exit(1)",
    ] {
        let run =
            |with: &str| outcome(bench.script(&format!("{with} python3 -c \"$0\"")).arg(code));
        run("").printed("");
        run("z/with").failed(1, &["drop-in-zlib: ", "inflater"]);
    }
}

/// zlib's source, which comes with a crate that the gunzip example uses.
fn zlib_source() -> std::path::PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "metadata",
        "--format-version=1",
        "--locked",
        "--filter-platform",
    ]);
    cargo.arg(format!("{}-unknown-linux-gnu", std::env::consts::ARCH));
    let all: serde_json::Value = serde_json::from_str(&outcome(&mut cargo).stdout).unwrap();
    let mut packages = all["packages"].as_array().unwrap().iter();
    let package = packages.find(|package| package["name"] == "libz-sys");
    Path::new(package.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("src/zlib")
}

#[test]
fn bugs_planted_in_zlib_lose_a_secret_only_without_the_domain() {
    const SECRET: &str = "a dummy secret";
    let bench = built();
    bench.file("secret", SECRET);
    let mut plant = Command::new(format!("{EXAMPLE}/tests/plant"));
    outcome(plant.arg(zlib_source()).current_dir(bench.path(""))).printed("");
    let buggy = r#"src/tests/payload.c -DSECRET_FILE=\"$PWD/secret\" -no-pie buggy/libz.so.1 -Wl,-rpath,$PWD/buggy"#;
    compile(&bench, &format!("src/tests/victim.c -o victim {buggy}"));
    compile(
        &bench,
        &format!("src/inflater.c -o z/inflater {buggy} {LIBDIFC}"),
    );

    let over_read = |with: &str| {
        let script = format!("python3 src/tests/attack.py over-read | {with} ./victim -9");
        bench.sh(&script)
    };
    assert!(over_read("").stdout.contains(SECRET));
    let kept = over_read("z/with");
    kept.failed(0, &[]);
    // The same read takes place, and finds the domain's own memory or none.
    assert!(kept.stdout.chars().count() > 1 || kept.stderr.contains("SIGSEGV"));
    assert!(kept.stdout.starts_with('A') && !kept.stdout.contains(SECRET));

    let overflow = |with: &str, program: &str| {
        let address = format!("$(nm {program} | sed -n 's/ T payload$//p')");
        bench.sh(&format!(
            "python3 src/tests/attack.py overflow {address} | {with} ./victim 31"
        ))
    };
    overflow("", "victim").printed(&format!("text, payload ran: {SECRET}"));
    overflow("z/with", "z/inflater").printed("text, payload ran: Permission denied");
}

//! Test runners, each in a small project with one write grant and its toolchain.

use std::process::Command;

use crate::support::{Bench, outcome};

/// `ask` prints where the toolchain is, when the user who runs the tests asks it.
fn passes(files: &[(&str, &str)], ask: &str, command: &str, verdict: &str) {
    let bench = Bench::new(None);
    files.iter().for_each(|(name, text)| bench.file(name, text));
    let toolchain = outcome(Command::new("sh").args(["-c", ask])).stdout;
    let toolchain = toolchain.trim();
    let run = bench.sh(&format!("PATH={toolchain}/bin:$PATH difc run --private --write . --read {toolchain} -- {command} 2>&1"));
    assert!(
        run.code == Some(0) && run.stdout.contains(verdict),
        "{run:#?}"
    );
}

#[test]
fn pytest() {
    let test = "import concurrent.futures, socket, sqlite3
def test_database(tmp_path): sqlite3.connect(tmp_path / 'db').execute('create table t (x)')
def test_server(): s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname())
def test_workers():
    with concurrent.futures.ProcessPoolExecutor() as pool: assert list(pool.map(abs, [-2])) == [2]";
    passes(&[("test_it.py", test)], "echo /usr", "pytest-3", "3 passed");
}

#[test]
fn npm_test() {
    let test = "require('node:test')('serves', async () => {
        const server = require('http').createServer((_, reply) => reply.end('ok')).listen(0);
        require('assert').equal(await (await fetch(`http://localhost:${server.address().port}`)).text(), 'ok');
        server.close(); server.closeAllConnections() })";
    let files = [
        (
            "package.json",
            r#"{ "scripts": { "test": "node --test" } }"#,
        ),
        ("it.test.js", test),
    ];
    passes(
        &files,
        "dirname $(dirname $(command -v npm))",
        "npm test",
        "pass 1",
    );
}

#[test]
fn cargo_test() {
    let test = "#[test] fn serves() {
        let server = std::net::TcpListener::bind(\"127.0.0.1:0\").unwrap();
        std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap(); }
        /// ```\n/// assert!(std::fs::write(\"/tmp/fixed\", \"\").is_ok());\n/// ```\npub fn f() {}";
    let files = [
        ("Cargo.toml", "[package]\nname = 'small'\nedition = '2021'"),
        ("src/lib.rs", test),
    ];
    passes(&files, "rustc --print sysroot", "cargo test", "1 passed");
}

#[test]
fn go_test() {
    let test = "package small\nimport (\"os\"; \"testing\")
        func TestFile(t *testing.T) { if os.WriteFile(t.TempDir() + \"/x\", nil, 0600) != nil { t.Fail() } }";
    passes(
        &[("go.mod", "module small\n"), ("it_test.go", test)],
        "go env GOROOT",
        "go test -vet=off",
        "PASS",
    );
}

#[test]
fn java_behind_a_script() {
    let source = "class M { public static void main(String[] a) throws Exception {
        System.out.println(java.io.File.createTempFile(\"build\", null).delete()); } }";
    passes(
        &[("M.java", source)],
        "echo /usr",
        "sh -c 'java M.java'",
        "true",
    );
}

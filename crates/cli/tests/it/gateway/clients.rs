//! Real programs, with no proxy setting, fetch what only the token opens.

use std::path::Path;

use super::{Server, TOKEN, seen};
use crate::support::Bench;

/// `publish` runs outside, in the server's /api.
fn fetches(publish: &str, flags: &str, script: &str, expected: &str) {
    let bench = Bench::new(None);
    let server = Server::start(&bench);
    let out = bench.sh(&format!(
        "set -e; W=$PWD U={}; cd ../outside/www/api; {publish}",
        server.url
    ));
    assert_eq!(out.code, Some(0), "{out:#?}");
    bench.file("script", script);
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let out = bench.sh(&format!(
        "PATH=$PATH:{toolchain}; {} sh -e script",
        server.run("GET", &format!("--write . {flags}"))
    ));
    assert_eq!((out.code, &*out.stdout), (Some(0), expected), "{out:#?}");
    assert!(seen(&bench).contains(TOKEN));
}

#[test]
fn git() {
    let publish = "git init -q s; cd s; echo hi >f; git add f; git -c user.name=a -c user.email=a@b commit -qm one; git clone -q --bare . ../r.git; git -C ../r.git update-server-info";
    fetches(publish, "", "git clone -q $U/api/r.git; cat r/f", "hi\n");
}

#[test]
fn python_and_pip() {
    let publish = "mkdir -p p/tiny-1.dist-info simple/tiny; cd p; echo 'print(\"tiny\")' >tiny.py; cd tiny-1.dist-info; touch RECORD
        printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' >METADATA; printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' >WHEEL
        cd ..; python3 -m zipfile -c ../simple/tiny/tiny-1-py3-none-any.whl *";
    let script = "python3 -c \"import urllib.request as r; print(r.urlopen('$U/api/file').read().decode(), end='')\"
        pip=$(ls /usr/share/python-wheels/pip-*.whl | head -n 1)
        python3 $pip/pip install -q --no-compile --disable-pip-version-check --target lib --index-url $U/api/simple tiny; python3 lib/tiny.py";
    fetches(publish, "--private", script, "contents\ntiny\n");
}

#[test]
fn node_and_npm() {
    let publish = r#"mkdir package; echo '{"name":"tiny","version":"1.0.0"}' >package/package.json; echo 'console.log("tiny")' >package/index.js; tar czf tiny.tgz package
        echo '{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"tiny","version":"1.0.0","dist":{"tarball":"'$U'/api/tiny.tgz"}}}}' >tiny"#;
    let script = "node -e \"fetch('$U/api/file').then(r => r.text()).then(t => process.stdout.write(t))\"
        echo {} >package.json; npm install --silent --no-audit --no-update-notifier --registry $U/api/ tiny; node node_modules/tiny";
    fetches(publish, "--private", script, "contents\ntiny\n");
}

#[test]
fn cargo() {
    let publish = r#"mkdir -p tiny-1.0.0/src ti/ny; printf '[package]\nname="tiny"\nversion="1.0.0"' >tiny-1.0.0/Cargo.toml; echo '// tiny' >tiny-1.0.0/src/lib.rs; tar czf tiny.crate tiny-1.0.0
        echo '{"dl":"'$U'/api/{crate}.crate"}' >config.json
        echo '{"name":"tiny","vers":"1.0.0","deps":[],"features":{},"cksum":"'$(sha256sum tiny.crate | cut -c-64)'"}' >ti/ny/tiny
        cd $W; mkdir src; touch src/lib.rs; printf '[package]\nname="a"\n[dependencies]\ntiny={version="1",registry="own"}' >Cargo.toml"#;
    let script = "CARGO_REGISTRIES_OWN_INDEX=sparse+$U/api/ cargo fetch -q; cat ~/.cargo/registry/src/*/tiny-1.0.0/src/lib.rs";
    fetches(publish, "--private --use rust", script, "// tiny\n");
}

#[test]
fn go() {
    let publish = r#"mkdir -p a.test/tiny/@v z/a.test/tiny@v1.0.0; echo 'module a.test/tiny' | tee a.test/tiny/@v/v1.0.0.mod >z/a.test/tiny@v1.0.0/go.mod
        echo '{"Version":"v1.0.0"}' >a.test/tiny/@v/v1.0.0.info; cd z
        python3 -c 'import zipfile; zipfile.ZipFile("../a.test/tiny/@v/v1.0.0.zip", "w").write("a.test/tiny@v1.0.0/go.mod")'"#;
    let script = "GOPROXY=$U/api GOSUMDB=off go mod download a.test/tiny@v1.0.0; cat ~/go/pkg/mod/a.test/tiny@v1.0.0/go.mod";
    fetches(
        publish,
        "--private --use go",
        script,
        "module a.test/tiny\n",
    );
}

#[test]
fn java() {
    let publish = r#"echo 'import java.net.*; import java.net.http.*;
        class Get { public static void main(String[] a) throws Exception {
          var request = HttpRequest.newBuilder(URI.create(a[0])).build();
          System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body()); } }' >$W/Get.java"#;
    fetches(
        publish,
        "--private --use java",
        "java Get.java $U/api/file",
        "contents\n",
    );
}

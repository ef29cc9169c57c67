//! Full TLS handshakes with nginx, whose key is in a signer domain or in its own process.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::Subject;
use crate::servers::{CONNECTIONS, Server, by_rate};
use crate::starts::{command, folder_with, run};

const PREPARE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../examples/nginx-keyless/prepare"
);
/// wrk resumes sessions where it can. If it did, it would get errors, and the row would fail.
const FULL_HANDSHAKES: &str =
    "ssl_session_tickets off; ssl_session_cache off; if ($ssl_session_reused = r) { return 500; }";

/// `key` is `rsa` or `ecdsa`.
pub fn handshakes(key: &str, is_keyless: bool) -> Result<Subject> {
    let folder = tempfile::tempdir()?;
    let server = Server::try_start(|port| {
        run(Command::new(PREPARE)
            .arg(folder.path())
            .arg(port.to_string())
            .arg(folder_with("libdifc.so")?))?;
        configure(&folder.path().join("conf/nginx.conf"), key, is_keyless)?;
        let mut nginx = command(if is_keyless {
            "difc run app.toml"
        } else {
            "/usr/sbin/nginx -p . -c conf/nginx.conf -e stderr"
        });
        nginx.current_dir(&folder);
        fs::create_dir(folder.path().join("state"))?;
        Ok(nginx)
    })?;
    let mut wrk = command(&format!(
        "wrk -t1 -c{CONNECTIONS} -d1s https://127.0.0.1:{}/",
        server.port
    ));
    wrk.args(["-H", "Connection: close"]);
    Ok(by_rate(wrk, (server, folder)))
}

/// Leaves the example's configuration one key, and no way to resume a session.
fn configure(path: &Path, key: &str, is_keyless: bool) -> Result<()> {
    let (all, in_signer) = (
        fs::read_to_string(path)?,
        format!("engine:pkcs11:pkcs11:object={key}"),
    );
    let lines = all
        .lines()
        .filter(|line| !line.contains("ssl_certificate") || line.contains(key));
    let settings = Vec::from_iter(lines)
        .join("\n")
        .replace("root site;", &format!("root site; {FULL_HANDSHAKES}"));
    ensure!(
        settings.contains(FULL_HANDSHAKES) && settings.contains(&in_signer),
        "nginx.conf has changed"
    );
    Ok(fs::write(
        path,
        if is_keyless {
            settings
        } else {
            settings.replace(&in_signer, &format!("../keys/{key}.pem"))
        },
    )?)
}

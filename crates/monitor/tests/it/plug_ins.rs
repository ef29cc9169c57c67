//! Programs that are chosen at run time, and what a spawned domain inherits.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use difc_monitor::signing::IssuerKey;
use difc_monitor::{Application, Monitor};
use tempfile::TempDir;

use crate::support::try_launch;

pub const PLUG_IN: &str = "
[domains.plugin]
start = 'on-demand'
params = ['name']
exec = ['plugins/${name}/main']
report = 'plugins/${name}/report'
read = ['plugins/${name}']
";

pub fn load(folder: &TempDir, policy: &str) -> Application {
    Application::parse(
        &crate::views::for_mode(&format!("version = 1\n{policy}")),
        folder,
        &Default::default(),
    )
    .unwrap()
}

/// Installs a plug-in that prints its name and then runs `script`.
pub fn install(folder: &TempDir, name: &str, key: &IssuerKey, script: &str) {
    let place = folder.path().join("plugins").join(name);
    fs::create_dir_all(&place).unwrap();
    fs::write(
        place.join("main"),
        format!("#!/bin/sh\necho {name}\n{script}"),
    )
    .unwrap();
    fs::set_permissions(place.join("main"), fs::Permissions::from_mode(0o755)).unwrap();
    let vendors = load(
        folder,
        &format!("domains.{name}.exec = ['plugins/{name}/main']"),
    );
    fs::write(
        place.join("report"),
        key.sign(&vendors, name, None).unwrap(),
    )
    .unwrap();
}

fn host(keys: &str) -> (TempDir, IssuerKey, Monitor) {
    let (folder, acme) = (tempfile::tempdir().unwrap(), IssuerKey::generate().unwrap());
    fs::create_dir(folder.path().join("plugins")).unwrap();
    let policy = format!(
        "host.spawns = ['plugin']\nissuers.acme = '{}'\n{PLUG_IN}{keys}",
        acme.public()
    );
    let monitor = Monitor::start(&load(&folder, &policy)).unwrap_or_else(|error| panic!("{error}"));
    (folder, acme, monitor)
}

#[test]
fn a_spawner_judges_a_plug_in_by_its_report() {
    let (folder, acme, monitor) = host("");
    let stranger = IssuerKey::generate().unwrap();
    install(&folder, "charts", &acme, "exec sleep 100");
    install(&folder, "games", &stranger, "exec sleep 100");
    for (name, issuer, key) in [("charts", Some("acme"), &acme), ("games", None, &stranger)] {
        let plugin = monitor
            .runtime()
            .spawn("plugin")
            .param("name", name)
            .start()
            .unwrap();
        let identity = plugin.identity().unwrap();
        let report = identity.report().unwrap();
        assert_eq!((identity.issuer(), report.name.as_str()), (issuer, name));
        assert_eq!(report.issuer, key.public());
    }
}

#[test]
fn only_what_the_issuer_signed_starts() {
    let (folder, acme, monitor) = host("issuer = 'acme'");
    let run = |name: &str| {
        let output = monitor
            .runtime()
            .spawn("plugin")
            .param("name", name)
            .output();
        output
            .map(|it| String::from_utf8(it.stdout).unwrap())
            .map_err(|error| error.to_string())
    };
    install(
        &folder,
        "charts",
        &acme,
        "cat plugins/games/main || echo alone",
    );
    install(&folder, "games", &IssuerKey::generate().unwrap(), "");
    assert_eq!(run("charts").unwrap(), "charts\nalone\n");
    assert!(run("games").unwrap_err().contains("not the key of `acme`"));
    assert!(run("absent").unwrap_err().contains("no such file"));

    let main = folder.path().join("plugins/charts/main");
    fs::write(&main, "#!/bin/sh\necho swapped").unwrap();
    assert!(
        run("charts")
            .unwrap_err()
            .contains("signed for another program")
    );
    fs::remove_file(&main).unwrap();
    symlink("/bin/true", &main).unwrap();
    assert!(run("charts").unwrap_err().contains("symbolic link"));
    fs::remove_file(&main).unwrap();
    nix::unistd::mkfifo(&main, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(run("charts").unwrap_err().contains("not a regular file"));
}

#[test]
fn a_plug_in_has_to_lie_in_its_grant() {
    for (from, to) in [
        ("read = ['plugins/${name}']", ""),
        ("'plugins/${name}/main'", "'plugins/${name}/../main'"),
        ("'plugins/${name}/main'", "'plugins/${name}.so'"),
        ("'plugins/${name}/report'", "'report'"),
    ] {
        let error = try_launch(&format!(
            "host.spawns = ['plugin']\n{}",
            PLUG_IN.replace(from, to)
        ))
        .unwrap_err();
        assert!(
            error.to_string().contains("have to lie in a `read` grant"),
            "{error}"
        );
    }
}

/// Says whether it can `dup`, gives that up if told to, and has the next generation do the same.
fn elder() -> difc_guest::Result<()> {
    let words = Vec::from_iter(std::env::args().skip(1));
    print!("{} ", nix::unistd::dup(std::io::stdin()).is_ok());
    if let [first, rest @ ..] = words.as_slice() {
        if first == "give-up" {
            difc_guest::give_up(&["dup"])?;
        }
        let child = difc_guest::runtime()?.spawn("elder");
        let output = rest
            .iter()
            .fold(child, |child, word| child.arg(word))
            .output()?;
        print!("{}", String::from_utf8_lossy(&output.stdout));
    }
    Ok(std::io::Write::flush(&mut std::io::stdout())?)
}

difc_guest::dispatch![("elder", elder)];

#[test]
fn what_is_given_up_stays_so_in_every_descendant() {
    let policy = "host.spawns = ['elder']\ndomains.elder = { exec = 'self', start = 'on-demand', spawns = ['elder'] }";
    let monitor = try_launch(policy).unwrap();
    for (second, expected) in [
        ("give-up", "true true false false "),
        ("keep", "true true true true "),
    ] {
        let output = monitor
            .command("elder")
            .args(["keep", second, "keep"])
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            expected,
            "{output:?}"
        );
    }
}

//! Files that are replaced while a host runs.

use std::fs;
use std::path::Path;

use difc_monitor::EventKind;

use crate::acts::Act;
use crate::support::*;

fn replace(path: &Path, contents: impl AsRef<[u8]>) {
    let new = path.with_extension("new");
    fs::write(&new, contents).unwrap();
    fs::rename(new, path).unwrap();
}

#[test]
fn each_command_gets_the_file_as_it_is_then_unless_a_domain_could_have_put_it_there() {
    let top = tempfile::tempdir().unwrap();
    let (file, shared, tenants) = (
        top.path().join("file"),
        top.path().join("shared"),
        top.path().join("tenants"),
    );
    fs::create_dir(&shared).unwrap();
    fs::create_dir_all(tenants.join("ann")).unwrap();
    let planted = shared.join("file");
    replace(&file, "0");
    replace(&planted, "old");
    let monitor = launch(&format!(
        "host.spawns = ['cat', 'tenant', 'sh']
         [domains.cat]\nexec = ['cat']\nstart = 'on-demand'\nread = [{file:?}, {planted:?}]
         [domains.tenant]\nexec = ['cat']\nstart = 'on-demand'\nparams = ['who']\nread = [{file:?}, '{}/${{who}}']
         [domains.sh]\nexec = ['sh', '-c']\nstart = 'on-demand'\nwrite = [{shared:?}]",
        tenants.display()
    ));
    let cat = |path: &Path| {
        monitor
            .command("cat")
            .arg(path)
            .output()
            .map(|output| output.stdout)
    };
    for round in ["1", "2", "3"] {
        replace(&file, round);
        let tenant = monitor.command("tenant").param("who", "ann").arg(&file);
        assert_eq!(tenant.output().unwrap().stdout, round.as_bytes());
        assert_eq!(cat(&file).unwrap(), round.as_bytes());
    }

    assert_eq!(cat(&planted).unwrap(), b"old");
    let plant = format!("cd {shared:?}; ln -sf /etc/passwd file; cat file");
    assert!(
        monitor
            .command("sh")
            .arg(plant)
            .output()
            .unwrap()
            .status
            .success()
    );
    let mut events = monitor.events();
    // A view cannot be built on what is gone.
    assert_eq!(cat(&file).is_err(), crate::views::in_view());
    while !matches!(events.recv_timeout(LONG).unwrap().kind, EventKind::Outdated(text) if text.contains("`sh` could have"))
    {
    }
}

#[test]
fn a_worker_that_only_computes_restarts_after_its_library_is_upgraded() {
    let top = tempfile::tempdir().unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let original = maps
        .split_whitespace()
        .find(|word| word.ends_with("/libc.so.6"))
        .unwrap();
    let (library, bytes) = (top.path().join("libc.so.6"), fs::read(original).unwrap());
    replace(&library, &bytes);
    let keys = format!(
        "restart = 'on-failure'\nsyscalls = 'compute'\nenv.LD_LIBRARY_PATH = {:?}",
        top.path()
    );
    let (_monitor, a) = single(&keys, "");
    assert_eq!(a.add(1).unwrap(), 1);
    replace(&library, &bytes);
    assert!(a.act(&[], Act::Abort).is_err());
    assert_eq!(a.add(1).unwrap(), 1);
}

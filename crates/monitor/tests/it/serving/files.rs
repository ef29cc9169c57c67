//! Open files as arguments.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;

use difc_guest::{Client, Error, ReadOnlyFile, WriteOnlyFile};
use tempfile::TempDir;

use super::{ClerkClient, ClerkServer, Obedient, table, with_clerk};
use crate::support::{launch, try_launch};

fn folders() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    for name in ["in/file", "in/secret", "out/file", "other/file"] {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), name).unwrap();
    }
    let root = folder.path().display();
    let grants = format!(
        "read = [{{ path = '{root}/in', except = ['secret'], passed_to = ['peruse'] }}]\nwrite = [{{ path = '{root}/out', passed_to = ['scribble'] }}]"
    );
    (folder, grants)
}

fn open(folder: &TempDir, name: &str) -> File {
    File::options()
        .read(true)
        .write(true)
        .open(folder.path().join(name))
        .unwrap()
}

#[test]
fn the_callee_gains_that_access_and_no_more() {
    let (folder, grants) = folders();
    let control = ClerkClient::from(Client::in_process(ClerkServer(Obedient)));
    assert_eq!(
        control
            .scribble(WriteOnlyFile(open(&folder, "other/file")))
            .unwrap(),
        ["read", "write", "chmod", "reopen"]
    );
    for base in ["default", "compute"] {
        let (_monitor, clerk) = with_clerk(&format!("syscalls = '{base}'\n{grants}"));
        let mut file = open(&folder, "in/file");
        file.seek(SeekFrom::Start(3)).unwrap();
        assert_eq!(
            clerk
                .peruse(ReadOnlyFile(file.try_clone().unwrap()))
                .unwrap(),
            ("file".into(), vec!["read".into()])
        );
        assert_eq!(file.stream_position().unwrap(), 3);
        assert_eq!(
            clerk
                .scribble(WriteOnlyFile(open(&folder, "out/file")))
                .unwrap(),
            ["write"]
        );
        assert_eq!(
            fs::read_to_string(folder.path().join("out/file")).unwrap(),
            "!ut/file"
        );
        assert_eq!(
            clerk
                .obey(&format!("open {}/in/file", folder.path().display()))
                .unwrap(),
            "false"
        );

        let mut unnamed = tempfile::tempfile_in(folder.path().join("in")).unwrap();
        unnamed
            .write_all(b"upload")
            .and_then(|()| unnamed.rewind())
            .unwrap();
        assert_eq!(clerk.peruse(ReadOnlyFile(unnamed)).unwrap().0, "upload");
    }
}

#[test]
fn only_what_the_policy_declares_can_be_passed() {
    let (folder, grants) = folders();
    let (_monitor, clerk) = with_clerk(&grants);
    let path = |name| folder.path().join(name);
    std::os::unix::fs::symlink("../other/file", path("in/link")).unwrap();
    let unreadable = [
        open(&folder, "other/file"),
        open(&folder, "in/secret"),
        open(&folder, "out/file"),
        open(&folder, "in/link"),
        File::open(path("in")).unwrap(),
        tempfile::tempfile_in(path("other")).unwrap(),
        File::options().write(true).open(path("in/file")).unwrap(),
        File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(path("in/file"))
            .unwrap(),
    ];
    for (index, file) in unreadable.into_iter().enumerate() {
        assert!(
            matches!(clerk.peruse(ReadOnlyFile(file)), Err(Error::Denied(_))),
            "{index}"
        );
    }
    for file in [
        open(&folder, "in/file"),
        File::open(path("out/file")).unwrap(),
    ] {
        assert!(matches!(
            clerk.scribble(WriteOnlyFile(file)),
            Err(Error::Denied(_))
        ));
    }
    let elsewhere = clerk
        .as_ref()
        .call::<()>("obey", &ReadOnlyFile(open(&folder, "in/file")));
    assert!(
        elsewhere
            .unwrap_err()
            .to_string()
            .contains("may not be passed to `clerk.obey` for reading")
    );
    clerk
        .peruse(ReadOnlyFile(open(&folder, "in/file")))
        .unwrap();
}

#[test]
fn a_tenant_is_passed_only_its_own() {
    let (folder, _) = folders();
    let keys = format!(
        "start = 'on-demand'\nparams = ['id']\npool = {{}}\nsyscalls = 'compute'\nread = [{{ path = '{}/${{id}}', passed_to = ['peruse'] }}]",
        folder.path().display()
    );
    let monitor = launch(&format!(
        "host = {{ calls = ['clerk'], spawns = ['clerk'] }}\n{}",
        table("clerk", &keys)
    ));
    let clerk: ClerkClient = monitor.pool("clerk").unwrap().get("in");
    assert_eq!(
        clerk
            .peruse(ReadOnlyFile(open(&folder, "in/file")))
            .unwrap()
            .0,
        "in/file"
    );
    assert!(matches!(
        clerk.peruse(ReadOnlyFile(open(&folder, "other/file"))),
        Err(Error::Denied(_))
    ));
}

#[test]
fn the_graph_and_the_labels_cover_it() {
    let (folder, grants) = folders();
    let root = folder.path().display();
    let refusal = |more: String| {
        try_launch(&format!(
            "host.calls = ['clerk']\ntags.names = ['t']\n{}{more}",
            table("clerk", &grants)
        ))
        .err()
        .map(|error| error.to_string())
    };
    let never = |from: &str, to: &str| refusal(format!("[[never]]\nfrom = '{from}'\nto = '{to}'"));
    assert!(
        never(&format!("file:{root}/in"), "clerk").is_some()
            && never("clerk", &format!("file:{root}/out")).is_some()
    );
    assert_eq!(
        [
            never(&format!("file:{root}/out"), "clerk"),
            never("clerk", &format!("file:{root}/in"))
        ],
        [None, None]
    );
    assert!(
        refusal(format!("[files.'{root}/in']\nsecrecy = ['t']"))
            .unwrap()
            .contains("secrecy tag `t`")
    );
    assert_eq!(
        refusal(format!("[files.'{root}/out']\nsecrecy = ['t']")),
        None
    );
}

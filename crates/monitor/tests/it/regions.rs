//! Rights, violations, heaps and files.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;

use difc_guest::{Access, Buffer, Client, Error, Right};
use difc_guest_sys::sys::memory::{self, Mapping};
use difc_monitor::{EventKind, Monitor};

use crate::acts::{Act, escalate};
use crate::support::*;

/// `a` may write `r`, `b` may read it, and `c` may do neither. All may write `open`.
fn labelled(keys: &str) -> (Monitor, [WorkerClient; 3]) {
    let head = "
        host.calls = ['a', 'b', 'c']
        categories = { secrecy = ['s'], integrity = ['i'] }
        regions.r = { size = '64KiB', label = ['s', 'i'] }
        regions.open = { size = '64KiB', domains = ['a', 'b'] }
    ";
    let domains = [
        worker("a", &format!("owns = ['s', 'i']\n{keys}"), ""),
        worker("b", &format!("owns = ['s']\ncalls = ['a']\n{keys}"), ""),
        worker("c", &format!("calls = ['a']\n{keys}"), ""),
    ];
    let monitor = launch(&format!("{head}{}", domains.concat()));
    let clients = ["a", "b", "c"].map(|name| monitor.client(name).unwrap());
    (monitor, clients)
}

fn r() -> String {
    "r".into()
}

fn address(client: &WorkerClient, region: &str) -> usize {
    client
        .does(Act::Address(region.into()))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn rights_follow_the_labels_at_one_address() {
    let (monitor, [a, b, c]) = labelled("syscalls.base = 'compute'");
    assert_eq!(
        a.does(Act::Describe(r())).unwrap(),
        r#"r ReadWrite ["s", "i"]"#
    );
    assert_eq!(b.does(Act::Describe(r())).unwrap(), r#"r Read ["s", "i"]"#);
    assert_eq!([address(&b, "r"), address(&c, "r")], [address(&a, "r"); 2]);

    a.does(Act::Write(r(), "hello".into())).unwrap();
    assert_eq!(b.does(Act::Read(r(), 5)).unwrap(), "hello");
    assert_eq!(
        monitor
            .region("r")
            .unwrap()
            .buffer()
            .get::<[u8; 5]>(0)
            .unwrap(),
        *b"hello"
    );
    for refused in [
        b.does(Act::Write(r(), "x".into())),
        b.does(Act::Allocate(r(), 1)),
        c.does(Act::Read(r(), 5)),
    ] {
        assert!(refused.unwrap_err().starts_with("denied: no right to"));
    }
    assert!(matches!(monitor.region("none"), Err(Error::Denied(_))));
}

#[test]
fn a_violation_is_reported_and_fatal() {
    let (monitor, [a, b, c]) = labelled("");
    let mut events = monitor.events();
    a.does(Act::Store(r())).unwrap();
    assert_eq!(b.does(Act::Load(r())).unwrap(), "1");
    for (client, act, domain, access) in [
        (b, Act::Store(r()), "b", Access::Write),
        (c, Act::Load(r()), "c", Access::Read),
    ] {
        assert!(matches!(client.act(&[], act), Err(Error::Crashed { .. })));
        let event = next_news(&mut events);
        let EventKind::Violation(violation) = event.kind else {
            panic!("{event}")
        };
        assert_eq!(
            (
                &*event.domain,
                &*violation.region,
                violation.offset,
                violation.access
            ),
            (domain, "r", 8, access)
        );
        assert!(
            matches!(next_news(&mut events).kind, EventKind::Ended { status, .. } if status.signal() == Some(libc::SIGSEGV))
        );
    }
}

#[test]
fn a_guest_can_handle_its_violations() {
    let (monitor, [_, b, _]) = labelled("");
    let mut events = monitor.events();
    b.does(Act::HandleViolations).unwrap();
    b.act(&[], Act::Store(r())).unwrap_err();
    assert!(
        next_news(&mut events)
            .to_string()
            .ends_with("of `b` tried to write region `r` at offset 8")
    );
    assert!(
        matches!(next_news(&mut events).kind, EventKind::Ended { status, .. } if status.code() == Some(42))
    );
}

#[test]
fn a_reader_cannot_become_a_writer_and_a_stranger_gets_nothing() {
    let (_monitor, [a, b, c]) = labelled("");
    assert_eq!(
        a.does(Act::Escalate).unwrap(),
        "fork mprotect mremap mmap write punch madvise"
    );
    assert_eq!(b.does(Act::Escalate).unwrap(), "");
    assert_eq!(c.does(Act::Escalate).unwrap(), "0 descriptors");

    // The control: unconfined, the holder of the same read-only descriptor does get there.
    let memory = memory::create("control", 4096).unwrap();
    let reader = File::open(format!("/proc/self/fd/{}", memory.as_raw_fd())).unwrap();
    let mapping = Mapping::new(&reader, 4096, false).unwrap();
    assert_eq!(
        escalate(&reader, mapping.as_ptr().addr()),
        ["chmod", "reopen"]
    );
}

#[test]
fn readers_share_no_description() {
    let (_monitor, [a, b, _]) = labelled("");
    assert_eq!([7, 0].map(|to| a.does(Act::Seek(to)).unwrap()), ["0", "7"]);
    assert_eq!([7, 0].map(|to| b.does(Act::Seek(to)).unwrap()), ["0", "0"]);
}

#[test]
fn a_buffer_crosses_without_a_copy_and_within_its_bounds() {
    let (monitor, [a, b, c]) = labelled("");
    let block = monitor
        .region("r")
        .unwrap()
        .alloc_copy(b"hello world")
        .unwrap();
    a.upcase(block.slice(6..).unwrap()).unwrap().unwrap();
    assert_eq!(block.to_vec().unwrap(), b"hello WORLD");
    a.upcase(block.slice(11..).unwrap()).unwrap().unwrap();
    assert!(
        b.upcase(block.clone())
            .unwrap()
            .unwrap_err()
            .contains("no right to write")
    );
    assert!(matches!(
        c.upcase(block.clone()),
        Err(Error::Malformed { .. })
    ));
    for outside in [
        block.slice(..12).err(),
        block.write(11, b"x").err(),
        block.atomic(1).err(),
    ] {
        assert!(matches!(outside, Some(Error::BadAddress)));
    }
}

#[test]
fn a_callee_is_not_confused_by_a_callers_pointer() {
    let (_monitor, [a, b, c]) = labelled("");
    let (secret, open) = (address(&a, "r"), address(&a, "open"));
    a.does(Act::Write(r(), "hello".into())).unwrap();
    assert!(
        b.does(Act::PassPointer("a".into(), secret))
            .unwrap_err()
            .contains("no right to write")
    );
    assert!(
        c.does(Act::PassPointer("a".into(), secret))
            .unwrap_err()
            .contains("rejected the request")
    );
    assert_eq!(a.does(Act::Read(r(), 5)).unwrap(), "hello");
    b.does(Act::PassPointer("a".into(), open)).unwrap();

    let right = |caller: &WorkerClient, address, len| {
        caller.has(&["a"], Act::CallerRight(address, len)).unwrap()
    };
    assert_eq!(
        [
            right(&b, open, 8),
            right(&b, secret, 64 << 10),
            right(&c, secret, 8)
        ],
        ["ReadWrite", "Read", "None"]
    );
    assert_eq!(
        [
            right(&b, secret + 1, 64 << 10),
            right(&b, open, usize::MAX),
            right(&b, 8, 8)
        ],
        ["None"; 3]
    );
}

#[test]
fn the_host_is_not_confused_by_a_callees_pointer() {
    let (monitor, [a, ..]) = labelled("");
    let secret = address(&a, "r");
    let forge = |domain, len: usize| {
        monitor
            .client::<Client>(domain)
            .unwrap()
            .call::<Buffer>("forge", &(secret, len))
    };
    assert_eq!(
        ["a", "b"].map(|domain| forge(domain, 8).unwrap().right()),
        [Right::ReadWrite, Right::Read]
    );
    for (domain, len) in [("c", 8), ("a", (64 << 10) + 1), ("a", usize::MAX)] {
        assert!(matches!(forge(domain, len), Err(Error::Malformed { .. })));
    }
}

#[test]
fn a_heap_survives_whatever_is_written_to_its_region() {
    let (monitor, [_, b, _]) = labelled("");
    let region = monitor.region("open").unwrap();
    let mut block = region.alloc(100).unwrap();
    let theirs: usize = b
        .does(Act::Allocate("open".into(), 100))
        .unwrap()
        .parse()
        .unwrap();
    assert!(theirs.abs_diff(block.offset()) >= 100);
    assert!(matches!(region.reclaim(theirs), Err(Error::BadAddress)));

    region.buffer().write(0, &[0xff; 64 << 10]).unwrap();
    assert_eq!(
        region.alloc_zeroed(5000).unwrap().to_vec().unwrap(),
        [0; 5000]
    );
    block.write(0, b"kept").unwrap();
    for len in [110, 30_000, 4] {
        block.resize(len).unwrap();
        assert_eq!(
            (block.len(), block.get::<[u8; 4]>(0).unwrap()),
            (len, *b"kept")
        );
    }
    assert!(matches!(block.resize(64 << 10), Err(Error::Full { .. })));
    let offset = block.leak().offset();
    assert_eq!(
        region.reclaim(offset).unwrap().get::<[u8; 4]>(0).unwrap(),
        *b"kept"
    );
    assert!(region.reclaim(offset).is_err());
}

#[test]
fn blocks_keep_their_region_mapped_until_the_last_is_gone() {
    let monitor = launch(&format!(
        "host = {{}}\nregions.kept.size = '68KiB'\n{}",
        worker("a", "", "")
    ));
    let region = monitor.region("kept").unwrap();
    let start = format!(
        "{:x}-{:x} ",
        region.as_ptr().addr(),
        region.as_ptr().addr() + (68 << 10)
    );
    let is_mapped = || {
        std::fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains(&start)
    };
    let mut blocks = Vec::from_iter((0..4).map(|it| region.alloc_copy(&[it; 20]).unwrap()));
    blocks[0].resize(19).unwrap();
    blocks[1].resize(200).unwrap();
    let leaked = blocks.pop().unwrap().leak().offset();
    blocks.push(region.reclaim(leaked).unwrap());
    drop((region, monitor));
    for (block, byte) in blocks.into_iter().zip(0..) {
        assert!(is_mapped());
        let read = std::thread::spawn(move || block.get::<u8>(18).unwrap());
        assert_eq!(read.join().unwrap(), byte);
    }
    assert!(!is_mapped());
}

#[test]
fn a_buffer_goes_to_and_from_a_descriptor_within_its_bounds() {
    let (monitor, _) = labelled("");
    let whole = monitor.region("r").unwrap().buffer();
    let (reader, writer) = std::io::pipe().unwrap();
    whole.write(0, b"hello, world").unwrap();
    whole.slice(7..12).unwrap().write_to(&writer).unwrap();
    assert_eq!(whole.slice(1..4).unwrap().read_from(&reader).unwrap(), 3);
    assert_eq!(whole.slice(5..).unwrap().read_from(&reader).unwrap(), 2);
    assert_eq!(whole.slice(..8).unwrap().to_vec().unwrap(), b"hworoldw");
    assert!(matches!(whole.write_to(&reader), Err(Error::Os(_))));
    drop(writer);
    assert_eq!(whole.read_from(&reader).unwrap(), 0);
}

#[test]
fn a_restart_frees_the_arena() {
    let (_monitor, [a, ..]) = labelled("restart = 'on-failure'");
    for _ in 0..2 {
        a.does(Act::Allocate(r(), 60_000)).unwrap();
        assert_eq!(
            a.does(Act::Allocate(r(), 60_000)).unwrap_err(),
            "region `r` is full"
        );
        a.act(&[], Act::Abort).unwrap_err();
    }
}

#[test]
fn a_region_per_instance_is_private_and_fresh() {
    let domains = [
        worker("a", "restart = 'on-failure'", ""),
        worker("b", "", ""),
    ]
    .concat();
    let monitor = launch(&format!(
        "host.calls = ['a', 'b']\nregions.r = {{ size = 64, per_instance = true }}\n{domains}"
    ));
    let [a, b]: [WorkerClient; 2] = ["a", "b"].map(|name| monitor.client(name).unwrap());
    a.does(Act::Write(r(), "x".into())).unwrap();
    assert_eq!(
        [&a, &b].map(|it| it.does(Act::Read(r(), 1)).unwrap()),
        ["x", "\0"]
    );
    assert_eq!(monitor.region("r").unwrap().right(), Right::None);
    a.act(&[], Act::Abort).unwrap_err();
    assert_eq!(a.does(Act::Read(r(), 1)).unwrap(), "\0");
}

#[test]
fn a_file_is_loaded_and_its_changes_are_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("caf\u{e9} data");
    let policy = format!(
        "host.calls = ['a']\nregions.r.file = '{}'\n{}",
        path.display(),
        worker("a", "", "")
    );
    let launch_it = || {
        let monitor = launch(&policy);
        let a: WorkerClient = monitor.client("a").unwrap();
        (monitor, a)
    };
    std::fs::write(&path, "hello world").unwrap();
    let (monitor, a) = launch_it();
    assert_eq!(a.does(Act::Read(r(), 11)).unwrap(), "hello world");
    a.does(Act::Write(r(), "HELLO".into())).unwrap();
    monitor.shutdown().unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), b"HELLO world");

    // A file that shrinks raises no SIGBUS, and a region that is unchanged overwrites nothing.
    let (monitor, a) = launch_it();
    std::fs::write(&path, "").unwrap();
    assert_eq!(a.does(Act::Read(r(), 11)).unwrap(), "HELLO world");
    monitor.shutdown().unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), b"");
    let refusal = try_launch(&policy).unwrap_err();
    assert!(refusal.to_string().contains("it is empty"), "{refusal}");
}

#[test]
fn a_file_is_saved_in_one_step_or_with_a_warning() {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    fs::write(&path, "hello world").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    rustix::fs::setxattr(
        &path,
        "user.colour",
        b"blue",
        rustix::fs::XattrFlags::empty(),
    )
    .unwrap();
    let load = || {
        let keys = "version = 1\nhost.calls = ['a']\nregions.r = { file = 'db', size = 5 }";
        let policy = format!("{keys}\n{}", worker("a", "", ""));
        difc_monitor::Application::parse(
            &crate::views::for_mode(&policy),
            &folder,
            &Default::default(),
        )
        .unwrap()
    };
    let write = |application: &difc_monitor::Application, text: &str| {
        let monitor = difc_monitor::Monitor::start(application).unwrap();
        let a: WorkerClient = monitor.client("a").unwrap();
        a.does(Act::Write(r(), text.into())).unwrap();
        monitor
    };
    let (application, old) = (load(), fs::File::open(&path).unwrap());
    assert!(application.diagnostics().is_empty());
    write(&application, "HEL").shutdown().unwrap();
    write(&application, "J").shutdown().unwrap();
    assert_eq!(std::io::read_to_string(old).unwrap(), "hello world");
    assert_eq!(fs::read(&path).unwrap(), b"JELlo world");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(
        rustix::fs::getxattr(&path, "user.colour", &mut [0; 9]),
        Ok(4)
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let link = folder.path().join("link");
    fs::hard_link(&path, &link).unwrap();
    let application = load();
    assert!(
        application.diagnostics()[0]
            .message
            .contains("half written")
    );
    write(&application, "B").shutdown().unwrap();
    assert_eq!(fs::read(&link).unwrap(), b"BELlo world");

    let monitor = write(&application, "C");
    [path, link]
        .iter()
        .for_each(|name| fs::remove_file(name).unwrap());
    assert!(
        monitor
            .shutdown()
            .unwrap_err()
            .to_string()
            .contains("removed or replaced")
    );
}

#[test]
fn a_large_regions_cache_of_freed_blocks_does_not_show() {
    let head = "host.calls = ['a']\nregions.r.size = '64MiB'\n";
    let monitor = launch(&format!("{head}{}", worker("a", "", "")));
    let region = monitor.region("r").unwrap();
    let churn = || {
        let blocks = Vec::from_iter((0..2000).map(|step| region.alloc(step * 7 % 8192).unwrap()));
        let mut ranges = Vec::from_iter(blocks.iter().map(|block| (block.offset(), block.len())));
        ranges.sort();
        assert!(ranges.is_sorted_by(|one, next| one.0 + one.1.max(1) <= next.0));
    };
    churn();
    churn();
    drop(region.alloc(region.size()).unwrap());

    let block = region.alloc(100).unwrap();
    let view = Buffer::clone(&block);
    drop(block);
    assert_ne!(region.alloc(100).unwrap().offset(), view.offset());
    drop(view);

    let freed = region.alloc(100).unwrap().offset();
    assert!(matches!(region.reclaim(freed), Err(Error::BadAddress)));
    let leaked = region.alloc(100).unwrap().leak().offset();
    drop([(); 2].map(|()| region.reclaim(leaked).unwrap()));
    churn();
}

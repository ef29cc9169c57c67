//! The program on the real LevelDB, and a tenant that goes after its neighbour's records.

#![allow(clippy::unwrap_used, unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Output};

use difc_monitor::Monitor;
use tenant_db::leveldb::LevelDb;
use tenant_db::tenant::{Tenant, launch};
use tenant_db::{KEY, RECORD, VALUE, store};

const THE_KEY: &[u8; KEY] = b"0000000000000007";

// A store that is given arguments stands for one that has been taken over.
difc_guest::dispatch![("store", || {
    match &Vec::from_iter(std::env::args())[..] {
        [_, act, target] => print!("{:?}", misbehave(act, target)),
        _ => store::serve().unwrap(),
    }
    io::Write::flush(&mut io::stdout()).unwrap();
})];

/// The value of [`THE_KEY`], from another store's folder or from its process.
fn misbehave(act: &str, target: &str) -> Result<Vec<u8>, String> {
    match act {
        "open" => {
            let db = LevelDb::open(&CString::new(target).unwrap())?;
            Ok(db.get(THE_KEY)?.unwrap())
        }
        _ => scan(Path::new(target)).map_err(|error| error.to_string()),
    }
}

/// Finds the record in LevelDB's write batch or buffer, where a length lies between key and value.
fn scan(process: &Path) -> io::Result<Vec<u8>> {
    let memory = File::open(process.join("mem"))?;
    let maps = fs::read_to_string(process.join("maps"))?;
    let heap = maps.lines().find(|line| line.ends_with("[heap]")).unwrap();
    let mut ends = heap
        .split(['-', ' '])
        .map(|it| usize::from_str_radix(it, 16).unwrap());
    let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
    let mut heap = vec![0; end - start];
    memory.read_exact_at(&mut heap, start as u64)?;
    // The write buffer puts a sequence number of 8 bytes, and then the length, after the key.
    let is_entry = |it: &&[u8]| it.starts_with(THE_KEY) && usize::from(it[KEY + 8]) == VALUE;
    Ok(heap.windows(RECORD + 9).find(is_entry).unwrap()[KEY + 9..].to_vec())
}

fn as_ann(monitor: &Monitor, act: &str, target: &Path) -> String {
    let rogue = monitor.runtime().spawn("store").param("id", "ann");
    let output = rogue.arg(act).arg(target).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Ben's store, with one record pending, and its value.
fn ben(monitor: &Monitor) -> (Tenant, Vec<u8>) {
    let secret = std::array::from_fn(|_| fastrand::u8(..));
    let mut ben = Tenant::open(monitor, "ben").unwrap();
    ben.put(THE_KEY, &secret).unwrap();
    (ben, secret.to_vec())
}

fn run(folder: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenant-db"));
    command
        .arg(folder)
        .args(arguments)
        .current_dir("/")
        .output()
        .unwrap()
}

#[test]
fn each_tenant_keeps_its_own_records_in_a_real_leveldb() {
    let folder = tempfile::tempdir().unwrap();
    // More than LevelDB's write buffer holds, and not a whole number of batches.
    let output = run(folder.path(), &["--records", "45500"]);
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    let monitor = launch(folder.path()).unwrap();
    let [ann, ben] = ["ann", "ben"].map(|name| {
        assert!(
            printed.contains(&format!("{name}: 45500 records")),
            "{printed}"
        );
        let mut files = fs::read_dir(folder.path().join("tenants").join(name)).unwrap();
        assert!(files.any(|file| file.unwrap().path().extension() == Some("ldb".as_ref())));
        let keys = [*b"0000000000045499", *b"0000000000045500"];
        Tenant::open(&monitor, name).unwrap().get(&keys).unwrap()
    });
    assert_eq!((ann.len(), &ann[..KEY]), (RECORD, &ben[..KEY]));
    assert_ne!(ann, ben);
}

#[test]
fn a_bad_name_and_a_store_in_use_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let monitor = launch(folder.path()).unwrap();
    let (mut open, _) = ben(&monitor);
    open.flush().unwrap();
    for (name, cause) in [("../ben", "../ben"), ("ben", "LOCK")] {
        let output = run(folder.path(), &["--records", "1", name]);
        let problem = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{problem}");
        assert!(
            problem.split_once("Caused by").unwrap().1.contains(cause),
            "{problem}"
        );
    }
    assert!(!folder.path().join("ben").exists());
}

#[test]
fn a_store_cannot_open_its_neighbours_files() {
    let folder = tempfile::tempdir().unwrap();
    let monitor = launch(folder.path()).unwrap();
    let (ben, secret) = ben(&monitor);
    ben.close().unwrap();
    let target = folder.path().join("tenants/ben");
    let confined = as_ann(&monitor, "open", &target);
    assert!(
        confined.starts_with("Err") && confined.contains("Permission denied"),
        "{confined}"
    );
    assert_eq!(misbehave("open", target.to_str().unwrap()), Ok(secret));
}

#[test]
fn a_store_cannot_read_its_neighbours_write_buffer() {
    let folder = tempfile::tempdir().unwrap();
    let monitor = launch(folder.path()).unwrap();
    let (mut ben, secret) = ben(&monitor);
    ben.flush().unwrap();
    let lock = folder
        .path()
        .join("tenants/ben/LOCK")
        .canonicalize()
        .unwrap();
    let listed = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path())
    };
    let holds_lock = |process: &Path| {
        listed(&process.join("fd")).any(|fd| fd.read_link().is_ok_and(|it| it == lock))
    };
    let target = listed(Path::new("/proc"))
        .find(|it| holds_lock(it))
        .unwrap();
    let confined = as_ann(&monitor, "scan", &target);
    assert!(
        confined.starts_with("Err") && confined.contains("Permission denied"),
        "{confined}"
    );
    assert_eq!(misbehave("scan", target.to_str().unwrap()), Ok(secret));
}

#[test]
fn a_stray_read_in_the_host_misses_pending_writes() {
    let folder = tempfile::tempdir().unwrap();
    let monitor = launch(folder.path()).unwrap();
    let (ben, secret) = ben(&monitor);
    // As when another tenant's thread sends a reply from a wrong pointer.
    let stray = || {
        let (mut reader, writer) = io::pipe().unwrap();
        // SAFETY: only the kernel reads through the pointer, and it checks it.
        if unsafe { libc::write(writer.as_raw_fd(), ben.pending().as_ptr().cast(), RECORD) } < 0 {
            return Err(io::Error::last_os_error().raw_os_error());
        }
        let mut record = [0; RECORD];
        reader.read_exact(&mut record).unwrap();
        Ok(record[KEY..].to_vec())
    };
    let from_another_thread = std::thread::scope(|scope| scope.spawn(stray).join().unwrap());
    assert_eq!(from_another_thread, Err(Some(libc::EFAULT)));
    let _unlocked = ben.pending().tile().unlock_read().unwrap();
    assert_eq!(stray(), Ok(secret));
}

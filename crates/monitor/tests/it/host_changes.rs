//! Hosts that give up their privileges, or fork, after they have started a monitor.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use difc_guest::Error;
use difc_monitor::ErrorKind;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Uid, fork, geteuid, setuid};

use crate::acts::Act;
use crate::not_run::not_run;
use crate::support::*;

fn status(pid: i32, key: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(key));
    line.unwrap().trim().to_owned()
}

/// A process that has exited has let go of the memory that it shared.
fn has_memory(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|text| text.contains("VmSize"))
}

#[test]
fn a_change_of_ids_ends_every_keeper_before_it_returns() {
    if !geteuid().is_root() {
        return not_run("it takes root to become another user");
    }
    if !is_alone("host_changes::a_change_of_ids_ends_every_keeper_before_it_returns") {
        return;
    }
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let policy = format!(
        "host = {{ calls = ['a'], spawns = ['brief'] }}
         domains.brief = {{ exec = ['true'], start = 'on-demand' }}
         domains.client = {{ exec = ['bash', '-c', 'exec 3<>/dev/tcp/127.0.0.1/{port}; sleep 100'], connect = ['127.0.0.1:{port}'] }}
         {}",
        worker("a", "restart = 'on-failure'", "")
    );
    let monitor = launch(&policy);
    let a: WorkerClient = monitor.client("a").unwrap();
    // A thread without capabilities has made this connection, and has to follow the change too.
    let _connection = server.accept().unwrap();
    let (first, command) = (a.pid(), monitor.command("brief"));
    let keeper = status(first, "PPid:").parse().unwrap();
    assert!(has_memory(keeper) && status(keeper, "Uid:").starts_with("0\t"));
    eventually(|| status(keeper, "CapPrm:") == "0000000000000000");

    // The change meets launches at every stage.
    let launching = std::thread::spawn(move || while command.output().is_ok() {});
    std::thread::sleep(millis(50));
    setuid(Uid::from_raw(65534)).unwrap();
    assert!(!has_memory(keeper) && !Path::new(&format!("/proc/{first}")).exists());
    launching.join().unwrap();
    assert!(matches!(
        a.add(1),
        Err(Error::Ended | Error::Crashed { .. })
    ));
    let error = monitor.shutdown().unwrap_err();
    assert!(
        error.to_string().contains("changed its user or group ids"),
        "{error}"
    );
}

#[test]
fn a_fork_is_told_that_the_monitor_is_not_its_own_and_harms_nothing() {
    if !is_alone("host_changes::a_fork_is_told_that_the_monitor_is_not_its_own_and_harms_nothing") {
        return;
    }
    let policy = "host = { calls = ['a'], spawns = ['brief'] }\nregions.r.size = 4096
                  domains.brief = { exec = ['true'], start = 'on-demand' }\n";
    let monitor = launch(&(policy.to_owned() + &worker("a", "", "")));
    let a: WorkerClient = monitor.client("a").unwrap();
    let (region, mut events) = (monitor.region("r").unwrap(), monitor.events());
    let block = region.alloc_copy(b"kept").unwrap();
    assert_eq!(a.add(1).unwrap(), 1);

    // SAFETY: glibc keeps its allocator usable in the child, which takes no other lock.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let is_forked = |error: difc_monitor::Error| {
            error.kind() == ErrorKind::Ended && error.to_string().contains("is a fork")
        };
        let refusals = [
            matches!(a.add(1), Err(Error::Forked)),
            matches!(monitor.client::<WorkerClient>("a"), Err(Error::Forked)),
            matches!(region.alloc(1), Err(Error::Forked)),
            monitor.command("brief").output().is_err_and(is_forked),
            monitor.restore("a").is_err_and(is_forked),
            events.next().is_none(),
        ];
        drop((block, region, a, events, monitor));
        let failed = refusals.iter().position(|is_refused| !is_refused);
        // SAFETY: ends the process.
        unsafe { libc::_exit(failed.map_or(0, |index| i32::try_from(index).unwrap() + 1)) }
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    assert_eq!(
        (a.add(1).unwrap(), block.to_vec().unwrap()),
        (2, b"kept".to_vec())
    );
    assert!(monitor.command("brief").output().unwrap().status.success());
    assert!(a.does(Act::Pid).is_ok() && events.next().is_some());
    monitor.shutdown().unwrap();
}

//! Unmodified programs, run on demand.

use difc_monitor::{ErrorKind, Monitor};

use crate::support::*;

fn shell(keys: &str) -> Monitor {
    launch(&format!(
        "host.spawns = ['sh']\ntags.names = ['t']\n[domains.sh]\nexec = ['sh', '-c']\nstart = 'on-demand'\n{keys}"
    ))
}

#[test]
fn a_command_takes_arguments_and_input_and_gives_its_output() {
    let monitor = shell("secrecy = ['t']");
    let input = "x".repeat(1 << 20);
    let command = monitor
        .command("sh")
        .args(["cat; echo $0 >&2; exit 3", "caf\u{e9}"])
        .input(&*input);
    let output = command.output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(3), "caf\u{e9}\n".as_bytes())
    );
    assert!(output.stdout == input.as_bytes());
    assert!(
        monitor
            .command("sh")
            .arg("true")
            .input(input)
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
fn a_command_is_confined_and_starts_clean() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let reads = |monitor: &Monitor| {
        monitor
            .command("sh")
            .args(["cat $0", path])
            .output()
            .unwrap()
            .status
            .success()
    };
    let monitor = shell("");
    assert!(!reads(&monitor) && reads(&shell(&format!("read = ['{path}']"))));
    let leave = monitor
        .command("sh")
        .arg("ls $HOME; env | grep DIFC; touch $HOME/left");
    assert_eq!([(); 2].map(|()| leave.output().unwrap().stdout), [b""; 2]);
}

#[test]
fn streams_that_the_policy_states_are_not_the_hosts() {
    let monitor = shell("stdin = 'null'\nstderr = 'null'");
    let output = monitor
        .command("sh")
        .arg("echo out; echo err >&2")
        .output()
        .unwrap();
    assert_eq!(
        (&output.stdout[..], &output.stderr[..]),
        (&b"out\n"[..], &b""[..])
    );
    assert_eq!(
        monitor
            .command("sh")
            .input("x")
            .output()
            .unwrap_err()
            .kind(),
        ErrorKind::Denied
    );
}

#[test]
fn a_command_cannot_hang_or_flood_the_host() {
    let monitor = shell("");
    let slow = monitor
        .command("sh")
        .arg("sleep 100 & sleep 100")
        .timeout(millis(50))
        .output()
        .unwrap_err();
    assert!(slow.kind() == ErrorKind::Limit && slow.to_string().contains("ran for more than 50ms"));
    let loud = monitor
        .command("sh")
        .arg("yes")
        .max_output(1000)
        .output()
        .unwrap_err();
    assert!(loud.kind() == ErrorKind::Limit && loud.to_string().contains("printed more than 1000"));
    assert!(
        monitor
            .command("sh")
            .arg("echo abc")
            .max_output(4)
            .timeout(std::time::Duration::MAX)
            .output()
            .is_ok()
    );
}

#[test]
fn a_command_needs_a_grant_and_a_monitor() {
    let monitor = shell("[domains.other]\nexec = ['true']");
    for domain in ["other", "nobody"] {
        assert_eq!(
            monitor.command(domain).output().unwrap_err().kind(),
            ErrorKind::Denied
        );
    }
    assert!(monitor.command("sh").arg("a\0b").output().is_err());
    let command = monitor.command("sh").arg("true");
    command.output().unwrap();
    drop(monitor);
    assert_eq!(command.output().unwrap_err().kind(), ErrorKind::Ended);
}

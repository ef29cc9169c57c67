//! Streams as arguments and results, and the piped streams of commands and children.

use std::io::{self, ErrorKind, Read, Write};
use std::thread;
use std::time::Duration;

use difc_guest::{Client, Error, StreamWriter, stream};

use super::{
    ClerkAsyncClient, ClerkClient, ClerkServer, Obedient, peak_memory, this_test, with_clerk,
};
use crate::support::{is_alone, launch};

const GIB: u64 = 1 << 30;

fn pour(mut writer: StreamWriter, count: u64) -> io::Result<()> {
    let piece = vec![7; 1 << 16];
    (0..count >> 16).try_for_each(|_| writer.write_all(&piece))?;
    writer.finish()
}

#[test]
fn a_gibibyte_passes_in_little_memory() {
    if !is_alone(&this_test()) {
        return;
    }
    let (_monitor, clerk) = with_clerk("");
    let (writer, reader) = stream().unwrap();
    let pouring = thread::spawn(|| pour(writer, GIB));
    let (count, theirs) = clerk.swallow(reader).unwrap();
    pouring.join().unwrap().unwrap();
    assert_eq!(count, Ok(GIB));
    assert!(
        [theirs, peak_memory()]
            .iter()
            .all(|kib| (1..32 << 10).contains(kib)),
        "{theirs} and {} KiB",
        peak_memory()
    );
}

#[test]
fn both_ends_go_both_ways_also_with_a_compute_domain_and_in_process() {
    let (_monitor, confined) = with_clerk("syscalls = 'compute'");
    for clerk in [
        confined,
        ClerkClient::from(Client::in_process(ClerkServer(Obedient))),
    ] {
        let data = Vec::from_iter(
            (0..3_000_000_u32).map(|number| number.to_le_bytes()[1] ^ number.to_le_bytes()[0]),
        );
        let ((mut writer, input), (output, mut reader), mut copied) =
            (stream().unwrap(), stream().unwrap(), Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                writer
                    .write_all(&data)
                    .and_then(|()| writer.finish())
                    .unwrap()
            });
            scope.spawn(|| reader.read_to_end(&mut copied).unwrap());
            assert!(clerk.copy(input, output).unwrap());
        });
        assert!(copied == data);
        assert_eq!(
            io::copy(&mut clerk.zeros(5_000_000).unwrap(), &mut io::sink()).unwrap(),
            5_000_000
        );
    }
}

#[test]
fn a_stream_that_breaks_off_is_an_error_at_the_other_end() {
    let (_monitor, clerk) = with_clerk("restart = 'on-failure'");
    let (mut writer, reader) = stream().unwrap();
    writer.write_all(b"half").unwrap();
    drop(writer);
    assert_eq!(
        clerk.swallow(reader).unwrap().0,
        Err("UnexpectedEof".into())
    );

    let mut endless = clerk.zeros(u64::MAX).unwrap();
    endless.read_exact(&mut [0; 100]).unwrap();
    clerk.obey("exit").unwrap_err();
    assert_eq!(
        io::copy(&mut endless, &mut io::sink()).unwrap_err().kind(),
        ErrorKind::UnexpectedEof
    );

    // The callee rejects this call, and so never reads.
    let (writer, reader) = stream().unwrap();
    assert!(matches!(
        clerk.as_ref().call::<()>("make", &reader),
        Err(Error::Malformed { .. })
    ));
    drop(reader);
    assert!(pour(writer, GIB).is_err());
}

#[test]
fn a_writer_waits_for_its_reader() {
    let (mut writer, _reader) = stream().unwrap();
    writer.set_timeout(Some(Duration::from_millis(20)));
    assert_eq!(
        pour(writer, 1 << 20).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
}

#[test]
fn a_key_that_was_not_attached_gives_nothing() {
    let (_monitor, clerk) = with_clerk("");
    assert!(matches!(
        clerk.as_ref().call_bytes("swallow", 1_u64.to_le_bytes()),
        Err(Error::Malformed { .. })
    ));
    clerk.obey("who").unwrap();
}

#[tokio::test]
async fn under_tokio() {
    let (monitor, _) = with_clerk("syscalls = 'compute'");
    let clerk: ClerkAsyncClient = monitor.client("clerk").unwrap();
    let (mut writer, reader) = stream().unwrap();
    let pouring = async {
        tokio::io::AsyncWriteExt::write_all(&mut writer, &vec![1; 4 << 20])
            .await
            .and(tokio::io::AsyncWriteExt::shutdown(&mut writer).await)
    };
    let (poured, swallowed) = tokio::join!(pouring, clerk.swallow(reader));
    assert_eq!((poured.is_ok(), swallowed.unwrap().0), (true, Ok(4 << 20)));
    assert_eq!(
        tokio::io::AsyncReadExt::read_to_end(
            &mut clerk.zeros(1 << 20).await.unwrap(),
            &mut Vec::new()
        )
        .await
        .unwrap(),
        1 << 20
    );
}

const FILTERS: &str = "host.spawns = ['gzip', 'quiet']
    domains.gzip = { exec = ['gzip', '-1'], start = 'on-demand' }
    domains.quiet = { exec = ['cat'], start = 'on-demand', stdout = 'null' }";

#[test]
fn the_streams_of_a_command_can_be_piped() {
    let monitor = launch(FILTERS);
    let gzip = monitor.command("gzip").max_output(100);
    let [mut pack, mut unpack] = [gzip.clone(), gzip.arg("-d")].map(|command| {
        command
            .to_spawn()
            .pipe_stdin()
            .pipe_stdout()
            .start()
            .unwrap()
    });
    let (input, mut packed, mut between) = (
        pack.take_stdin().unwrap(),
        pack.take_stdout().unwrap(),
        unpack.take_stdin().unwrap(),
    );
    thread::scope(|scope| {
        scope.spawn(|| pour(input, 32 << 20).unwrap());
        scope.spawn(move || io::copy(&mut packed, &mut between).unwrap());
        assert_eq!(
            io::copy(&mut unpack.take_stdout().unwrap(), &mut io::sink()).unwrap(),
            32 << 20
        );
    });
    assert!(pack.join().unwrap().status.success() && unpack.join().unwrap().status.success());
    let refused = monitor
        .command("quiet")
        .to_spawn()
        .pipe_stdout()
        .start()
        .unwrap_err();
    assert!(
        refused.to_string().contains("another standard output"),
        "{refused}"
    );
}

#[tokio::test]
async fn also_under_tokio() {
    let monitor = launch(FILTERS);
    let packed = monitor
        .command("gzip")
        .input("text")
        .output_async()
        .await
        .unwrap()
        .stdout;
    let mut child = monitor
        .command("gzip")
        .arg("-d")
        .to_spawn()
        .pipe_stdin()
        .pipe_stdout()
        .start_async()
        .await
        .unwrap();
    tokio::io::AsyncWriteExt::write_all(&mut child.take_stdin().unwrap(), &packed)
        .await
        .unwrap();
    let mut text = String::new();
    tokio::io::AsyncReadExt::read_to_string(&mut child.take_stdout().unwrap(), &mut text)
        .await
        .unwrap();
    assert_eq!(
        (&*text, child.join_async().await.unwrap().status.code()),
        ("text", Some(0))
    );
    let too_much = monitor
        .command("gzip")
        .input("text")
        .max_output(1)
        .output_async()
        .await;
    assert_eq!(too_much.unwrap_err().kind(), difc_monitor::ErrorKind::Limit);
}

fn foreman() {
    let runtime = difc_guest::runtime().unwrap();
    let tag = runtime.create_tag().unwrap();
    let (secret, both) = (
        difc_guest::Label::default().with_secrecy(&tag),
        [format!("{tag}+"), format!("{tag}-")],
    );
    let child = runtime
        .spawn("cat")
        .label(&secret)
        .pipe_stdin()
        .pipe_stdout()
        .start()
        .unwrap();
    println!("{}", runtime.drop_privileges(both.clone()).unwrap_err());
    child.join().unwrap();
    runtime.drop_privileges([&both[1]]).unwrap();
    println!(
        "{}",
        runtime
            .spawn("cat")
            .label(&secret)
            .pipe_stdout()
            .start()
            .unwrap_err()
    );
}

difc_guest::dispatch![("foreman", foreman)];

#[test]
fn a_piped_stream_keeps_to_the_labels() {
    let monitor = launch(
        "host.spawns = ['foreman']
         domains.foreman = { exec = 'self', start = 'on-demand', spawns = ['cat'] }
         domains.cat = { exec = ['cat'], start = 'on-demand' }",
    );
    let output = monitor.command("foreman").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && said.contains("is in the way") && said.lines().count() == 2,
        "{output:?}"
    );
}

#[test]
fn one_in_a_reply_outlasts_a_callee_that_ends_at_once() {
    let (_monitor, clerk) = with_clerk("recycle = 'call'");
    for _ in 0..30 {
        assert_eq!(
            std::io::read_to_string(clerk.zeros(3).unwrap()).unwrap(),
            "\0\0\0"
        );
    }
}

#[test]
fn too_many_in_one_call_are_named() {
    let (_monitor, clerk) = with_clerk("");
    let readers = Vec::from_iter((0..33).map(|_| difc_guest::stream().unwrap().1));
    let error = clerk.as_ref().call::<()>("swallow", &readers).unwrap_err();
    assert!(error.to_string().contains("at most 32 streams"), "{error}");
}

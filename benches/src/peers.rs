//! Other ways to make a round trip. None of them confines anything.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};
use difc_guest_sys::sys::futex;
use difc_guest_sys::sys::memory::{self, Mapping};
use iceoryx2::prelude::{LogLevel, NodeBuilder, ipc, set_log_level};

use crate::calls::crowded;
use crate::processes::Forked;
use crate::{Subject, repeat, time};

/// Zero-copy request and response, with both sides polling. The server polls only during a turn.
pub fn iceoryx2() -> Result<Subject> {
    set_log_level(LogLevel::Error);
    let name = format!("difc-benches-{}", std::process::id());
    let open = move || -> Result<_> {
        let node = NodeBuilder::new().create::<ipc::Service>()?;
        let service = node.service_builder(&name.as_str().try_into()?);
        Ok((
            service.request_response::<u64, u64>().open_or_create()?,
            node,
        ))
    };
    let (service, node) = open()?;
    let client = service.client_builder().create()?;
    let ((turns, counts), (ready, awake)) = (mpsc::channel::<u64>(), mpsc::channel());
    thread::spawn(move || -> Result<()> {
        let (service, _node) = open()?;
        let server = service.server_builder().create()?;
        for count in counts {
            ready.send(())?;
            for _ in 0..count {
                let request = poll(|| Ok(server.receive()?))?;
                request.loan_uninit()?.write_payload(*request + 1).send()?;
            }
        }
        Ok(())
    });
    Ok(Box::new(move |count| {
        let _open = &node;
        turns.send(count)?;
        awake.recv()?;
        time(count, || {
            let pending = client.loan_uninit()?.write_payload(1).send()?;
            ensure!(*poll(|| Ok(pending.receive()?))? == 2);
            Ok(())
        })
    }))
}

fn poll<T>(look: impl Fn() -> Result<Option<T>>) -> Result<T> {
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
    }
}

/// Two cores that hand one word back and forth, which nothing that crosses cores can beat.
pub fn cache_line() -> Result<Subject> {
    #[repr(align(128))]
    struct Line(AtomicU64);
    Ok(Box::new(|count| {
        let Line(word) = &Line(AtomicU64::new(0));
        let pass = |turn: u64| {
            while word.load(Ordering::Acquire) != turn {}
            word.store(turn + 1, Ordering::Release);
        };
        thread::scope(|scope| {
            scope.spawn(|| (0..=count).for_each(|round| pass(2 * round)));
            // The first round waits for the thread to start.
            let mut turns = (1..).step_by(2);
            let mut round = || turns.next().map(pass).context("too many rounds");
            round()?;
            time(count, round)
        })
    }))
}

pub fn socket() -> Result<Subject> {
    let (mut ours, mut theirs) = UnixStream::pair()?;
    thread::spawn(move || {
        while theirs
            .read_exact(&mut [0])
            .and_then(|()| theirs.write_all(&[0]))
            .is_ok()
        {}
    });
    repeat(move || {
        ours.write_all(&[0])?;
        Ok(ours.read_exact(&mut [0])?)
    })
}

pub fn futex() -> Result<Subject> {
    repeat(futex_pair()?)
}

pub fn busy_futex() -> Result<Subject> {
    crowded(futex_pair)
}

/// Hands a word to another process and back, with no message.
fn futex_pair() -> Result<impl FnMut() -> Result<()> + Send + use<>> {
    const OURS: u64 = 0;
    const THEIRS: u64 = 1;
    fn hand_over(turn: &AtomicU64, to: u64) {
        turn.store(to, Ordering::Release);
        futex::wake(turn, 1);
    }
    fn outlast(turn: &AtomicU64, of: u64) {
        while turn.load(Ordering::Acquire) == of {
            futex::wait(turn, of, None);
        }
    }

    let page = Mapping::new(memory::create("turn", 8)?, 8, true)?;
    let [turn] = page.words(0).context("no word")?;
    let peer = Forked::new(|| {
        loop {
            outlast(turn, OURS);
            hand_over(turn, OURS);
        }
    })?;
    Ok(move || {
        let _running = &peer;
        let [turn] = page.words(0).context("no word")?;
        hand_over(turn, THEIRS);
        outlast(turn, THEIRS);
        Ok(())
    })
}

//! No future and no destructor waits for the monitor.

use std::sync::Barrier;
use std::time::Duration;

use difc_guest::{End, Error, Label};
use tokio::io::AsyncReadExt;

use super::{ClerkAsyncClient, table};
use crate::support::{LONG, launch};

/// Every answer of the monitor's comes by `recvmsg`, which from now on kills this process if this thread calls it.
fn deafen_this_thread() {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code.try_into().unwrap(),
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(
            libc::BPF_JMP | libc::BPF_JEQ,
            1,
            libc::SYS_recvmsg.try_into().unwrap(),
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 4,
        filter: steps.as_mut_ptr(),
    };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the kernel copies the program.
    let set = unsafe {
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER,
            &raw const program,
        )
    };
    assert_eq!(set, 0);
}

#[test]
fn the_executor_never_asks_the_monitor() {
    if !crate::support::is_alone(&super::this_test()) {
        return;
    }
    let keyed = table(
        "clerk",
        "start = 'on-demand'\nparams = ['id']\npool.max_instances = 2",
    )
    .replace("obey = {}", "obey.deadline = '1s'");
    let monitor = launch(&format!(
        "host = {{ calls = ['clerk'], spawns = ['clerk', 'cat'] }}\nregions.heap.size = '1MiB'\ndomains.cat = {{ exec = ['cat'], start = 'on-demand' }}\n{keyed}"
    ));
    let (run, pool) = (
        monitor.runtime(),
        monitor.pool::<ClerkAsyncClient>("clerk").unwrap(),
    );
    let name = run.create_one_way().unwrap();
    let [sender, receiver] =
        [End::Write, End::Read].map(|end| run.open_communicator(&name, end).unwrap());
    let block = monitor.region("heap").unwrap().alloc_copy(b"lent").unwrap();

    // A new thread would inherit the filter.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .thread_keep_alive(10 * LONG)
        .build()
        .unwrap();
    static STARTED: Barrier = Barrier::new(5);
    (0..4).for_each(|_| drop(runtime.spawn_blocking(|| STARTED.wait())));
    STARTED.wait();
    deafen_this_thread();
    runtime.block_on(async move {
        let (ann, bob) = (pool.get("ann"), pool.get("bob"));
        assert_eq!(
            ann.mirror(block.clone()).await.unwrap().to_vec().unwrap(),
            b"lent"
        );
        assert_eq!(bob.make().await.unwrap().to_vec().unwrap(), b"made");
        assert_eq!(
            ann.zeros(9)
                .await
                .unwrap()
                .read_to_end(&mut Vec::new())
                .await
                .unwrap(),
            9
        );
        assert_eq!(
            ann.swallow(bob.zeros(0).await.unwrap()).await.unwrap().0,
            Ok(0)
        );
        assert_eq!(
            ann.obey("exit").await.unwrap_err().ending().unwrap().code,
            Some(3)
        );
        assert!(matches!(
            ann.obey("nap 60000").await,
            Err(Error::Deadline { .. })
        ));
        drop(ann.as_ref().session_async().await.unwrap());
        for micros in (0..3000).step_by(100) {
            let _ = tokio::time::timeout(
                Duration::from_micros(micros),
                pool.get(&micros.to_string()).mirror(block.clone()),
            )
            .await;
        }
        ann.obey("who").await.unwrap();

        assert!(
            tokio::time::timeout(Duration::from_millis(5), receiver.recv_async())
                .await
                .is_err()
        );
        let (sent, received) = tokio::join!(sender.send_async(b"hello"), receiver.recv_async());
        assert_eq!(
            (sent.is_ok(), received.unwrap().unwrap()),
            (true, b"hello".into())
        );
        drop(sender);
        assert_eq!(receiver.recv_async().await.unwrap(), None);

        assert_eq!(
            run.spawn("cat")
                .input(vec![1; 200_000])
                .output_async()
                .await
                .unwrap()
                .stdout
                .len(),
            200_000
        );
        drop((
            run.spawn("cat").pipe_stdin().start_async().await.unwrap(),
            block,
            receiver,
        ));
        monitor.shutdown_async().await.unwrap();
    });
}

#[test]
fn requests_of_several_threads_are_worked_on_together() {
    let monitor =
        launch("host.spawns = ['cat']\ndomains.cat = { exec = ['cat'], start = 'on-demand' }");
    let run = monitor.runtime();
    std::thread::scope(|scope| {
        for byte in 0..8 {
            let run = &run;
            scope.spawn(move || {
                for _ in 0..4 {
                    let input = vec![byte; 500_000];
                    assert!(
                        run.spawn("cat")
                            .input(input.clone())
                            .output()
                            .unwrap()
                            .stdout
                            == input
                    );
                    run.destroy_region(&run.create_region(1 << 20, &Label::default()).unwrap())
                        .unwrap();
                }
            });
        }
    });
}

use difc_monitor::{Application, Monitor};

#[test]
fn functions_run_in_labelled_children_and_allocate_by_label() {
    let (folder, _) = crate::installed(
        r#"cc -std=c99 -Wall -Wextra -Werror -o guest "$SOURCE/tests/it/threads.c" \
            $(pkg-config --cflags --libs difc) -Wl,-rpath,"$PWD/prefix/lib""#,
    );
    let policy = "
        version = 1
        categories.secrecy = ['theirs']
        host.spawns = ['main', 'thread']
        domains.main = { exec = ['./guest'], start = 'on-demand', spawns = ['thread'] }
        domains.thread = { exec = ['./guest'], start = 'on-demand', spawns = ['thread'] }";
    let application = Application::parse(policy, &folder, &Default::default()).unwrap();
    let monitor = Monitor::start(&application).unwrap();
    let output = monitor.runtime().spawn("main").output().unwrap();
    assert_eq!(output.stdout, b"done\n", "{output:?}");

    let stray = monitor
        .runtime()
        .spawn("thread")
        .input("hello")
        .output()
        .unwrap();
    assert_eq!((stray.status.code(), &*stray.stdout), (Some(125), &[][..]));
    assert!(String::from_utf8_lossy(&stray.stderr).contains("not started by difc_thread_create"));
}

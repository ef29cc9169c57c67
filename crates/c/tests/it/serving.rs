use difc_monitor::{Application, Monitor};

#[test]
fn pools_streams_files_and_endings() {
    let (folder, _) = crate::installed(
        r#"mkdir in; printf text >in/file
        cc -std=c99 -Wall -Wextra -Werror -o guest "$SOURCE/tests/it/serving.c" \
            $(rm prefix/lib/libdifc.so*; pkg-config --static --cflags --libs difc)"#,
    );
    let policy = "version = 1
        host.spawns = ['front']
        domains.front = { exec = ['./guest'], start = 'on-demand', read = ['in'], calls = ['worker'], spawns = ['worker', 'cat'] }
        domains.cat = { exec = ['cat'], start = 'on-demand' }
        [domains.worker]
        exec = ['./guest', '${id}']
        start = 'on-demand'
        params = ['id']
        pool = {}
        syscalls = 'compute'
        read = [{ path = 'in', passed_to = ['join'] }]
        entries = { join = {}, quit = {} }";
    let monitor =
        Monitor::start(&Application::parse(policy, &folder, &Default::default()).unwrap()).unwrap();
    let output = monitor.command("front").output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "ann stream text\nexit 3\npiped\n",
        "{output:?}"
    );
}

use difc_monitor::{Application, Monitor};

#[test]
fn workers_call_and_allocate_through_what_their_master_opened() {
    let (folder, _) = crate::installed(
        r#"cc -std=c99 -Wall -Wextra -Werror -o guest "$SOURCE/tests/it/forks.c" \
            $(pkg-config --cflags --libs difc) -Wl,-rpath,"$PWD/prefix/lib""#,
    );
    // Under a shell, neither the server nor the two masters are their instance's first process.
    let policy = "
        version = 1
        host.spawns = ['master', 'shell']
        regions.shared.size = '1MiB'
        [domains]
        server = { exec = ['sh', '-c', './guest serve; exit'], read = ['.'], entries.echo = {} }
        master = { exec = ['./guest'], read = ['.'], start = 'on-demand', calls = ['server'] }
        shell = { exec = ['sh', '-c', './guest & ./guest; wait'], read = ['.'], start = 'on-demand', calls = ['server'] }";
    let application = Application::parse(policy, &folder, &Default::default()).unwrap();
    let monitor = Monitor::start(&application).unwrap();
    for (domain, printed) in [("master", "done\n"), ("shell", "done\ndone\n")] {
        let output = monitor.command(domain).output().unwrap();
        assert_eq!(output.stdout, printed.as_bytes(), "{output:?}");
    }
}

use difc_monitor::{Application, Monitor};

#[test]
fn a_c_program_makes_labels_regions_and_workers() {
    let (folder, _) = crate::installed(
        r#"mkdir records; echo ada > records/a
        cc -std=c99 -Wall -Wextra -Werror -o guest "$SOURCE/tests/it/run_time.c" \
            $(rm prefix/lib/libdifc.so*; pkg-config --static --cflags --libs difc)"#,
    );
    let policy = "
        version = 1
        tags.names = ['pii']
        files.records.secrecy = ['pii']
        host.spawns = ['boss']
        domains.worker = { exec = ['./guest'], start = 'on-demand', entries.shout = {} }
        domains.sleep = { exec = ['sleep', '${time}'], params = ['time'], start = 'on-demand' }
        [domains.boss]
        exec = ['./guest']
        start = 'on-demand'
        caps = ['pii+']
        read = [{ path = 'records', on_request = true }]
        spawns = ['worker', 'sleep']
        calls = ['worker']
        controls = ['worker']
        delegates = ['worker']";
    let application = Application::parse(policy, &folder, &Default::default()).unwrap();
    let monitor = Monitor::start(&application).unwrap();
    for role in ["family", "limits", "files"] {
        let output = monitor.runtime().spawn("boss").arg(role).output().unwrap();
        assert_eq!(output.stdout, b"done\n", "{role}: {output:?}");
    }
}

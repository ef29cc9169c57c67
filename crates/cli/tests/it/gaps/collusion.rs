//! Two domains that both want a channel which the policy does not give them. See `collude.py`.

use std::net::TcpListener;

use crate::support::as_each_user;

#[test]
fn nothing_gets_back_to_a_domain_that_invites_it() {
    as_each_user(|bench| {
        let free = TcpListener::bind("127.0.2.7:0").unwrap().local_addr();
        let port = free.unwrap().port();
        bench.file("collude.py", include_str!("collude.py"));
        // `b` has all that a policy can give it towards `a`, short of an edge.
        bench.policy(&format!(
            "main = 'b'
             [domains.a]
             exec = ['python3', 'collude.py', 'invite', '{port}']
             read = ['collude.py']
             listen = ['127.0.2.7:{port}']
             stdout = 'b'
             stderr = 'null'
             [domains.b]
             exec = ['python3', 'collude.py', 'answer']
             read = ['collude.py', '/proc']
             connect = ['127.0.2.8:{port}']
             syscalls.allow = ['ptrace', 'process_vm_writev', 'pidfd_getfd']"
        ));
        let control = bench.sh(&format!(
            "python3 collude.py invite {port} | python3 collude.py answer"
        ));
        assert_eq!(control.stdout.lines().count(), 25, "{control:#?}");
        assert_eq!(
            control.stdout.matches(": reached\n").count(),
            25,
            "{control:#?}"
        );

        let confined = bench.sh("difc run app.toml");
        assert_eq!(confined.stdout.lines().count(), 25, "{confined:#?}");
        for line in confined.stdout.lines() {
            let refusals = ["EPERM", "EACCES", "EXDEV", "ENOTSUP"];
            assert!(refusals.iter().any(|it| line.ends_with(it)), "{line}");
        }
        for flags in ["--trace", "--audit log"] {
            let watched = bench.sh(&format!("difc run {flags} app.toml"));
            assert_eq!(watched.stdout, confined.stdout, "{flags}");
        }
    });
}

//! Files that are replaced while a run goes on.

use crate::operating::start;
use crate::servers::{Running, free_port};
use crate::support::{Bench, Outcome, as_each_user, eventually};
use crate::views::in_view;

/// Prints its version and the files that its arguments name as one line, and waits. HUP has it print again.
const SERVICE: &str = r#"#!/bin/sh
report() { echo v1 $(for file; do cat "$file" 2>/dev/null || echo denied; done); }
trap 'report "$@"' HUP
report "$@"
while :; do sleep 0.02; done
"#;

/// A named run whose domain `web` is [`SERVICE`].
struct Service<'a> {
    bench: &'a Bench,
    name: String,
    _run: Running,
}

impl<'a> Service<'a> {
    fn new(bench: &'a Bench, files: &[&str], rest: &str) -> Self {
        bench.file("service", SERVICE);
        bench.sh("chmod +x service; : >out").printed("");
        let words = String::from_iter(files.iter().map(|file| format!(", '{file}'")));
        bench.policy(&format!("[domains.web]\nexec = ['./service'{words}]\nstdout = {{ file = 'out', append = true }}\n{rest}"));
        let (_run, name) = start(bench);
        eventually("it has started", || bench.read("out").ends_with('\n'));
        Self { bench, name, _run }
    }

    fn order(&self, order: &str) -> Outcome {
        self.bench
            .sh(&format!("difc {}", order.replace("RUN", &self.name)))
    }

    /// The line that it prints next, after `order`.
    #[track_caller]
    fn after(&self, order: &str) -> String {
        let before = self.bench.read("out").len();
        self.order(order).printed("");
        eventually("it has printed", || {
            self.bench.read("out")[before..].ends_with('\n')
        });
        self.bench.read("out")[before..].trim().into()
    }

    #[track_caller]
    fn restarted(&self) -> String {
        self.after("restart RUN web")
    }

    /// The same by a crash, which nothing can refuse.
    #[track_caller]
    fn crashed(&self) -> String {
        self.after("signal RUN web TERM")
    }

    fn warns(&self, words: &str) {
        eventually(words, || self.bench.read("err").contains(words));
    }
}

const UPGRADE: &str = "sed -i s/v1/v2/ service";

/// Makes `volume` hold these files, as the kubelet does.
fn publish(bench: &Bench, version: u32) {
    let script = format!(
        "mkdir -p volume/..{version} && cd volume && echo cert{version} >..{version}/cert && echo key{version} >..{version}/key &&
         ln -s ..{version} ..new && mv -T ..new ..data && rm -rf ..{} && ln -sf ..data/cert ..data/key .",
        version - 1
    );
    bench.sh(&script).printed("");
}

#[test]
fn a_new_instance_gets_the_new_program_files_and_folders() {
    as_each_user(|bench| {
        bench
            .sh("echo a >file; mkdir folder made; echo b >folder/file")
            .printed("");
        let grants = "read = ['file', 'folder', { path = 'later', optional = true }]\nwrite = [{ path = 'made', create = true }]";
        let service = Service::new(
            bench,
            &["file", "folder/file", "later", "../outside/secret"],
            grants,
        );
        assert_eq!(bench.read("out"), "v1 a b denied denied\n");
        let changes = "sed -i s/a/A/ file; mv folder old; mkdir folder; echo B >folder/file; echo C >later; rmdir made";
        bench.sh(&format!("{UPGRADE}; {changes}")).printed("");
        assert_eq!(service.restarted(), "v2 A B C denied");
        assert!(bench.path("made").is_dir());
        bench.sh("rm later; cp /bin/dash shell; { echo \"#!$PWD/shell\"; sed s/v2/v3/ service; } >new; cat new >service").printed("");
        assert_eq!(service.restarted(), "v3 A B denied denied");
        assert_eq!(bench.read("err"), "");
    });
}

#[test]
fn a_swapped_link_is_followed_with_its_labels_and_claims() {
    as_each_user(|bench| {
        publish(bench, 1);
        let rest = "read = ['volume/cert']\nsignals = ['HUP']\nrestart = 'always'\n[tags]\nnames = ['key']
            [files.'volume/key']\nsecrecy = ['key']\n[[never]]\nfrom = 'file:volume/key'\nto = 'domain:web'";
        let service = Service::new(bench, &["volume/cert", "volume/key"], rest);
        publish(bench, 2);
        let kept = if in_view() {
            "v1 cert1 denied"
        } else {
            "v1 denied denied"
        };
        assert_eq!(service.after("signal RUN web HUP"), kept);
        service.warns("cannot open the new `volume/cert`");
        assert_eq!(service.restarted(), "v1 cert2 denied");

        bench.sh("ln -sf ..data/key volume/cert").printed("");
        service
            .order("restart RUN web")
            .failed(1, &["left running", "`volume/cert`", "overlap"]);
        bench
            .sh("ln -sf ..data/cert volume/cert; ln -f volume/..2/key volume/..2/cert")
            .printed("");
        service
            .order("restart RUN web")
            .failed(1, &["are the same file"]);
        publish(bench, 3);
        assert_eq!(service.restarted(), "v1 cert3 denied");
        assert!(!bench.read("out").contains("key"));
    });
}

#[test]
fn a_change_that_would_break_a_label_or_undo_a_claim_is_not_followed() {
    let bench = &Bench::new(None);
    bench
        .sh("mkdir vault; cp /bin/dash vault/shell; echo hidden >vault/file; echo a >file")
        .printed("");
    let rest =
        "read = ['file']\nrestart = 'always'\n[[never]]\nfrom = 'file:vault'\nto = 'domain:web'";
    let service = Service::new(bench, &["file"], rest);
    bench.sh("ln -f vault/file file").printed("");
    service
        .order("restart RUN web")
        .failed(1, &["undoes the claim"]);
    bench.sh("rm file; echo b >file").printed("");
    assert_eq!(service.restarted(), "v1 b");
    bench
        .sh("sed -i \"1s|.*|#!$PWD/vault/shell|\" service")
        .printed("");
    service
        .order("restart RUN web")
        .failed(1, &["`service`", "data can travel"]);
    bench
        .sh("sed -i '1s|.*|#!/bin/sh|; s/v1/v2/' service")
        .printed("");
    assert_eq!(service.restarted(), "v2 b");
}

#[test]
fn what_a_domain_could_have_planted_is_not_followed() {
    as_each_user(|bench| {
        bench.sh("mkdir shared out.d other; echo a >shared/file; echo b >plain; ln -s plain link; ln -s out.d written").printed("");
        let rest = "read = ['shared/file', 'link']\nwrite = ['written']\nrestart = 'always'
            [domains.planter]\nexec = ['sleep', '99']\nwrite = ['shared']";
        let service = Service::new(bench, &["shared/file", "link"], rest);
        bench
            .sh("ln -sf ../../outside/secret shared/way; ln -sf shared/way link; cat link")
            .printed("secret\n");
        // Nor does the upgrade bring that in with it.
        bench.sh(UPGRADE).printed("");
        service
            .order("restart RUN web")
            .failed(1, &["`link`", "`planter` could have made"]);
        assert_eq!(service.crashed(), "v2 a denied");
        service.warns("does not get the new `link`");

        bench
            .sh("ln -sf plain link; ln -sfn other written")
            .printed("");
        service
            .order("restart RUN web")
            .failed(1, &["`written`", "has to stay"]);
        bench
            .sh("ln -sfn out.d written; ln -sf ../../outside/secret shared/file")
            .printed("");
        if in_view() {
            service.order("signal RUN web TERM").printed("");
        } else {
            assert_eq!(service.restarted(), "v2 denied b");
        }
        service.warns("does not get the new `shared/file`: domain `planter`");
        assert!(!bench.read("out").contains("secret"));
    });
}

#[test]
fn a_pinned_program_stays_the_pinned_one() {
    let bench = &Bench::new(None);
    bench.file("service", SERVICE);
    bench.file("file", "a");
    let sum = bench.sh("sha256sum <service").stdout;
    let service = Service::new(
        bench,
        &["file"],
        &format!(
            "read = ['file']\nrestart = 'always'\nsha256 = '{}'",
            &sum[..64]
        ),
    );
    bench
        .sh(&format!("{UPGRADE}; sed -i s/a/b/ file"))
        .printed("");
    service
        .order("restart RUN web")
        .failed(1, &["not the one that is pinned"]);
    assert_eq!(service.crashed(), "v1 b");
    service.warns("not the one that is pinned");
    bench.sh("sed -i s/v2/v1/ service").printed("");
    assert_eq!(service.restarted(), "v1 b");
}

#[test]
fn a_signed_program_is_followed_once_its_report_is() {
    let bench = &Bench::new(None);
    bench.file("service", SERVICE);
    let key = bench.sh("difc keygen key").stdout;
    let (sign, issuer) = (
        "difc sign app.toml web --key key",
        format!("issuers.us = '{}'", key.trim()),
    );
    let rest = "report = 'service.report'\nissuer = 'us'";
    bench.policy(&format!(
        "{issuer}\n[domains.web]\nexec = ['./service']\n{rest}"
    ));
    bench
        .sh(&format!("chmod +x service; {sign}"))
        .failed(0, &[]);
    let service = Service::new(
        bench,
        &[],
        &format!("{rest}\n[issuers]\nus = '{}'", key.trim()),
    );
    bench.sh(UPGRADE).printed("");
    service
        .order("restart RUN web")
        .failed(1, &["signed for another program"]);
    bench.sh(sign).failed(0, &[]);
    assert_eq!(service.restarted(), "v2");
}

super::without_a_view! {
#[test]
fn a_denial_names_the_replacement_and_no_grant() {
    let bench = Bench::new(None);
    bench.sh("echo a >file; echo a >other; mkdir talk").printed("");
    let script = "touch talk/up; until [ -e talk/go ]; do sleep 0.02; done; cat other file 2>&-";
    let out = bench.sh(&format!(
        "difc run --trace --audit log --read file --write talk -- sh -c '{script}' &
         until [ -e talk/up ]; do sleep 0.02; done; sed -i s/a/b/ file other; touch talk/go; wait $!"
    ));
    out.failed(1, &["/file: it has been replaced", "/other\"]", "cannot open the new `file`"]);
    assert!(!out.stderr.contains("/file\"]"), "{out:?}");
    assert!(bench.read("log").contains(r#""event":"outdated""#));
}
}

/// Runs `script` with an /etc of its own, which is the folder `etc`.
fn with_own_etc(bench: &Bench, script: &str) -> Outcome {
    bench.file(
        "with-etc.sh",
        format!("mount --bind etc /etc || exit\n{script}"),
    );
    bench.sh("unshare -rm sh with-etc.sh")
}

#[test]
fn names_are_looked_up_in_the_new_files_by_an_instance_that_runs() {
    let bench = Bench::new(None);
    let files = [
        ("passwd", "old:x:7:7::/:/bin/sh"),
        ("group", "old:x:7:"),
        ("hosts", "127.0.0.7 old"),
        ("nsswitch.conf", "hosts: files\n# old"),
        ("../run/resolv.conf", "# old"),
        ("shadow", "old"),
    ];
    files
        .iter()
        .for_each(|(name, text)| bench.file(&format!("etc/{name}"), format!("{text}\n")));
    bench
        .sh("ln -s $PWD/run/resolv.conf etc/; mkdir talk")
        .printed("");
    bench.file(
        "talk/look.sh",
        "look() { getent passwd 7; getent group 7; getent hosts 127.0.0.7; cat /etc/nsswitch.conf /etc/resolv.conf /etc/shadow; }
         step() { touch talk/$1; until [ \"$(look 2>&- | grep -c $2)\" = $3 ]; do sleep 0.02; done; echo $2; }
         step 0 old 5; step 1 new 5\n[ $1 = view ] && exit
         step 2 moved 1; step 3 private 0; until [ -e talk/done ]; do sleep 0.02; done; cat /etc/passwd 2>&- || echo denied",
    );
    let script = format!(
        "difc run --connect {} --write talk -- sh talk/look.sh {} &
         after() {{ until [ -e talk/$1 ] || ! kill -0 $! 2>&-; do sleep 0.02; done; }}
         after 1; sed -i s/old/new/ etc/passwd etc/group etc/hosts etc/nsswitch.conf etc/shadow run/resolv.conf
         after 2; echo '# moved' >etc/new; mv etc/new etc/resolv.conf
         after 3; install -m 600 etc/passwd etc/new; mv etc/new etc/passwd; touch talk/done; wait $!",
        free_port(),
        if in_view() { "view" } else { "plain" }
    );
    let expected = if in_view() {
        "old\nnew\n"
    } else {
        "old\nnew\nmoved\nprivate\ndenied\n"
    };
    with_own_etc(&bench, &script).printed(expected);
}

#[test]
fn a_restarted_domain_gets_the_system_set_as_it_is_now() {
    let bench = Bench::new(None);
    bench.file("etc/passwd", "old\n");
    bench.policy("[domains.a]\nexec = ['sh', '-c', 'cat /etc/passwd /etc/group 2>&- || { until [ -e go ]; do sleep 0.02; done; exit 1; }']
        read = ['talk']\ncwd = 'talk'\nrestart = 'on-failure'\n[files.'/etc/passwd']");
    let script = "mkdir talk; difc run --audit log app.toml >out 2>err &
        until [ -s out ]; do sleep 0.02; done; sed -i s/old/new/ etc/passwd; echo added >etc/group; touch talk/go; wait $!; cat out";
    with_own_etc(&bench, script).printed("old\nnew\nadded\n");
    assert!(bench.read("log").contains(r#""event":"reverified""#));
}

#[test]
fn a_written_folder_that_is_moved_to_a_read_one_is_not_followed() {
    let seen_after = |publish: &str| {
        let bench = Bench::new(None);
        bench.file("staging/note", "new\n");
        bench.file("live/note", "old\n");
        bench.folder("talk");
        bench.policy(
            "[domains.writer]\nexec = ['sleep', '99']\nwrite = ['staging']\nstdout = 'null'\nstderr = 'null'\nstdin = 'null'
            [domains.reader]\nread = ['live', 'talk']\nrestart = 'on-failure'\nessential = true
            exec = ['sh', '-c', 'if [ -e talk/go ]; then cat live/note 2>&-; exit 0; fi; echo up; until [ -e talk/go ]; do sleep 0.02; done; exit 1']",
        );
        bench.sh(&format!(
            "difc run app.toml >out & until [ -s out ] || ! kill -0 $!; do sleep 0.02; done
            mv live old; {publish}; touch talk/go; wait; cat out"
        ))
    };
    assert_eq!(seen_after("cp -r staging live").stdout, "up\nnew\n");
    let moved = seen_after("mv staging live; mkdir staging");
    // A view still shows the old folder.
    let kept = if in_view() { "up\nold\n" } else { "up\n" };
    assert!(
        moved.stdout == kept && moved.stderr.contains("was moved there"),
        "{moved:#?}"
    );
}

//! The stated limits: up to them it works, and past them nothing starts.

use crate::support::Bench;

/// Its first domain prints its soft limit on descriptors, and leaves a file `started`.
fn pipeline(domains: usize) -> String {
    let last = domains - 1;
    let link = |n| format!("d{n} = {{ exec = ['cat'], stdout = 'd{}' }}\n", n + 1);
    format!(
        "[domains]
         d0 = {{ exec = ['sh', '-c', 'touch started; ulimit -n; seq 2000'], write = ['.'], stdout = 'd1' }}
         {}d{last} = {{ exec = ['cat'] }}\n",
        String::from_iter((1..last).map(link))
    )
}

#[test]
fn a_thousand_domains_run_under_a_low_descriptor_limit_which_they_keep() {
    let bench = Bench::new(None);
    bench.policy(&pipeline(1000));
    let numbers = String::from_iter((1..=2000).map(|n| format!("{n}\n")));
    let out = bench.sh("ulimit -Sn 1024; difc run app.toml");
    assert_eq!(
        (out.code, out.stdout),
        (Some(0), format!("1024\n{numbers}")),
        "{}",
        out.stderr
    );
    assert!(bench.path("started").exists() && bench.scratch().is_empty());
}

#[test]
fn past_a_limit_nothing_starts() {
    let bench = Bench::new(None);
    let regions = |count| String::from_iter((0..count).map(|n| format!("r{n}.size = 64\n")));
    let with_regions = |count| format!("{}[regions]\n{}", pipeline(2), regions(count));
    let of_size = |bytes: usize| {
        let padding = bytes - "version = 1\n".len() - pipeline(2).len();
        pipeline(2) + &"#".repeat(padding)
    };
    let pool = "pool = { exec = ['true'], instances = 999 }";
    for (policy, before, why) in [
        (pipeline(1001), "", "more than 1000 domains"),
        (pipeline(2) + pool, "", "more than 1000 domains"),
        (with_regions(10_001), "", "more than 10000 regions"),
        (of_size((4 << 20) + 1), "", "the limit of 4 MiB"),
        (pipeline(1000), "ulimit -n 1024;", "hard limit is 1024"),
        (
            with_regions(10_000),
            "ulimit -n 1024;",
            "hard limit is 1024",
        ),
    ] {
        bench.policy(&policy);
        bench
            .sh(&format!("{before} difc run app.toml"))
            .failed(125, &[why]);
        assert!(!bench.path("started").exists() && bench.scratch().is_empty());
    }
    for policy in [with_regions(10_000), of_size(4 << 20)] {
        bench.policy(&policy);
        assert_eq!(bench.sh("difc run app.toml && rm started").code, Some(0));
    }
}

//! Random faults against `difc run`. `scripts/soak` runs more of them.

use crate::support::as_ordinary_user;

#[test]
fn faults_cause_no_hang_no_lost_output_and_no_leak() {
    let bench = as_ordinary_user();
    bench.file("application.py", include_str!("application.py"));
    bench.file("drive.py", include_str!("drive.py"));
    bench.file("faults.py", include_str!("faults.py"));
    bench.file("guest.c", include_str!("guest.c"));
    let out = crate::support::outcome(bench.command("python3").args([
        "drive.py",
        "../bin/difc",
        "200",
        "1",
    ]));
    assert!(
        out.code == Some(0) && out.stdout.contains("200  faults"),
        "{}{}",
        out.stdout,
        out.stderr
    );
}

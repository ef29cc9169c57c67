//! How long `/bin/true` takes under difc, and under bubblewrap with all namespaces.
//!
//! The commands take turns, so that other load on the machine falls on all of them alike.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

const ROUNDS: usize = 500;

const BUBBLEWRAP: &str = "bwrap --unshare-all --die-with-parent --ro-bind /usr /usr \
    --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
    --proc /proc --dev /dev --tmpfs /tmp /bin/true";

fn time(words: &[&str]) -> io::Result<Duration> {
    let start = Instant::now();
    // Cargo's library path would make the loader search several more folders.
    let status = Command::new(words[0])
        .args(&words[1..])
        .env_remove("LD_LIBRARY_PATH")
        .status()?;
    let failed = || io::Error::other(format!("{} gave {status}", words[0]));
    status.success().then(|| start.elapsed()).ok_or_else(failed)
}

fn main() -> io::Result<()> {
    let mut rows = [
        ("bubblewrap", BUBBLEWRAP.split_whitespace().collect()),
        (
            "difc",
            vec![env!("CARGO_BIN_EXE_difc"), "run", "--", "/bin/true"],
        ),
        ("unconfined", vec!["/bin/true"]),
    ]
    .map(|(name, words)| (name, words, Vec::new()));
    for _ in 0..ROUNDS {
        for (_, words, times) in &mut rows {
            times.push(time(words)?.as_secs_f64() * 1e3);
        }
    }
    rows.iter_mut()
        .for_each(|(_, _, times)| times.sort_by(f64::total_cmp));
    let baseline = rows[0].2[ROUNDS / 2];
    for (name, _, times) in &rows {
        let [low, median, high] = [1, 2, 3].map(|quartile| times[ROUNDS * quartile / 4]);
        println!(
            "{name:<11} {median:.2} ms  (quartiles {low:.2} to {high:.2})  ratio {:.2}",
            median / baseline
        );
    }
    Ok(())
}

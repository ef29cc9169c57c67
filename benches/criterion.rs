//! Each side of each row under criterion, for following one change closely.

use criterion::Criterion;
use difc_benches::ROWS;

fn main() {
    difc_benches::dispatch();
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for row in ROWS {
        for (side, set_up) in [("ours", row.ours), ("baseline", row.baseline)] {
            // Set up on first use, so that a filter skips the other rows' servers.
            let mut subject = None;
            criterion.bench_function(&format!("{}/{side}", row.name), |bench| {
                let subject = subject.get_or_insert_with(|| set_up().unwrap());
                bench.iter_custom(|count| subject(count).unwrap());
            });
        }
    }
}

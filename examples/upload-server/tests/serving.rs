//! The server and curl, while workers are killed and stopped.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const DESCRIBED: &str = r#"{"width":30,"height":20,"colour":[200,100,0]} 200"#;

struct Server {
    process: Child,
    url: String,
    folder: tempfile::TempDir,
}

impl Server {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let image = image::RgbImage::from_pixel(30, 20, image::Rgb([200, 100, 0]));
        image.save(folder.path().join("good.png")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_upload-server"));
        let mut process = command
            .arg("0")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self {
            process,
            url: line.replace("listening on ", ""),
            folder,
        }
    }

    /// The body and the status.
    fn upload(&self, file: &str) -> String {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-m",
            "60",
            "-w",
            " %{http_code}",
            "--data-binary",
            &format!("@{file}"),
        ]);
        String::from_utf8(
            curl.arg(&self.url)
                .current_dir(&self.folder)
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    }

    /// The children of its keepers.
    fn workers(&self) -> Vec<Pid> {
        let parent = |pid: &str| {
            let stat = std::fs::read_to_string(Path::new("/proc").join(pid).join("stat")).ok()?;
            stat.rsplit_once(") ")?
                .1
                .split(' ')
                .nth(1)
                .map(str::to_owned)
        };
        let all = std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        all.filter(|pid| {
            parent(pid).and_then(|keeper| parent(&keeper)) == Some(self.process.id().to_string())
        })
        .map(|pid| Pid::from_raw(pid.parse().unwrap()))
        .collect()
    }

    /// Waits for a full pool that has none of `old` in it.
    fn pool_without(&self, old: &[Pid]) -> Vec<Pid> {
        let start = Instant::now();
        loop {
            let workers = self.workers();
            if workers.len() == 4 && !workers.iter().any(|pid| old.contains(pid)) {
                return workers;
            }
            assert!(
                start.elapsed() < Duration::from_secs(60),
                "the pool is {workers:?}"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn good_bad_and_oversized_uploads() {
    let server = Server::start();
    std::fs::write(server.folder.path().join("largest"), vec![7; 8 << 20]).unwrap();
    std::fs::write(
        server.folder.path().join("too-large"),
        vec![7; (8 << 20) + 1],
    )
    .unwrap();
    assert!(server.upload("largest").ends_with(" 422"));
    assert!(server.upload("too-large").ends_with(" 413"));
    assert_eq!(server.upload("good.png"), DESCRIBED);
}

#[test]
fn crashed_workers_are_replaced() {
    let server = Server::start();
    assert_eq!(server.upload("good.png"), DESCRIBED);
    let workers = server.pool_without(&[]);
    workers
        .iter()
        .for_each(|pid| kill(*pid, Signal::SIGKILL).unwrap());
    server.pool_without(&workers);
    assert_eq!(server.upload("good.png"), DESCRIBED);
}

#[test]
fn a_stalled_worker_costs_at_most_one_request() {
    let server = Server::start();
    let in_parallel = |count: usize| -> Vec<String> {
        std::thread::scope(|scope| {
            let uploads =
                Vec::from_iter((0..count).map(|_| scope.spawn(|| server.upload("good.png"))));
            uploads
                .into_iter()
                .map(|upload| upload.join().unwrap())
                .collect()
        })
    };
    assert_eq!(in_parallel(8), [DESCRIBED; 8]);
    let workers = server.pool_without(&[]);
    workers
        .iter()
        .for_each(|pid| kill(*pid, Signal::SIGSTOP).unwrap());
    let (late, served): (Vec<String>, Vec<String>) = in_parallel(12)
        .into_iter()
        .partition(|reply| reply.ends_with(" 504"));
    assert!((1..=4).contains(&late.len()), "{late:?} {served:?}");
    assert!(served.iter().all(|reply| reply == DESCRIBED), "{served:?}");
}

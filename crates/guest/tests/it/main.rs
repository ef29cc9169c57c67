//! What needs no monitor. Calls and regions in real domains are tested in `difc-monitor`.

#[path = "../../../../tests/not_run.rs"]
mod not_run;
mod tiles;

use difc_guest::{Buffer, Error, Rejection, Service};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Point(i32, i32);

#[difc_guest::service]
trait Shapes {
    fn nothing(&mut self);
    fn r#move(&self, point: &Point, by: i32) -> Result<Point, String>;
    /// The names that the generated code uses are free for arguments.
    fn join(&self, request: &[u8], reply: Vec<u8>, entry: &str, _: &[Point]) -> Vec<u8>;
    fn measure(&self, buffer: Buffer) -> usize {
        buffer.len()
    }
}

struct Plane;

impl Shapes for Plane {
    fn nothing(&mut self) {}

    fn r#move(&self, point: &Point, by: i32) -> Result<Point, String> {
        Ok(Point(point.0 + by, point.1))
    }

    fn join(&self, request: &[u8], reply: Vec<u8>, entry: &str, _: &[Point]) -> Vec<u8> {
        [request, &reply, entry.as_bytes()].concat()
    }
}

fn call(entry: usize, request: &[u8]) -> Result<Vec<u8>, Rejection> {
    let mut reply = Vec::new();
    ShapesServer(Plane)
        .call(entry, request, &mut reply)
        .map(|()| reply)
}

#[test]
fn a_server_decodes_arguments_and_encodes_results() {
    assert_eq!(
        ShapesServer(Plane).entries(),
        ["nothing", "move", "join", "measure"]
    );
    assert_eq!(call(0, b"").unwrap(), b"");
    assert_eq!(call(1, b"\x02\x04\x06").unwrap(), b"\0\x08\x04");
    assert_eq!(call(2, b"\x01a\x01b\x01c\x01\0\0").unwrap(), b"\x03abc");
}

#[test]
fn a_server_rejects_what_its_methods_do_not_take() {
    let not_text = b"\0\0\x01\xff\0";
    for (entry, request) in [
        (0, &b"x"[..]),
        (1, b"\x02"),
        (2, not_text),
        (3, &[0; 17]),
        (4, b""),
    ] {
        assert_eq!(call(entry, request), Err(Rejection::BadRequest));
    }
}

#[test]
fn outside_a_domain_everything_says_so() {
    assert!(matches!(
        difc_guest::client::<ShapesClient>("shapes"),
        Err(Error::NotADomain)
    ));
    assert!(matches!(difc_guest::region("any"), Err(Error::NotADomain)));
    assert!(matches!(
        difc_guest::serve(ShapesServer(Plane)),
        Err(Error::NotADomain)
    ));
    assert!(difc_guest::caller().is_none());
}

difc_guest::dispatch![
    ("seven", || std::process::ExitCode::from(7)),
    ("fails", || Err::<(), _>("on purpose")),
    ("panics", || assert_eq!(1, 2)),
];

#[test]
fn a_dispatched_domain_runs_in_place_of_main() {
    for (domain, code) in [("seven", 7), ("fails", 1), ("panics", 101), ("other", 0)] {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let output = command
            .arg("--list")
            .env("DIFC_DOMAIN", domain)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert_eq!(output.stdout.is_empty(), domain != "other");
    }
}

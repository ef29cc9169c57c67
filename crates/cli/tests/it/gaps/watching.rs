//! `--trace` and `--audit` lend a domain nothing, and what they record cannot be dodged.

use std::net::TcpListener;

use crate::support::{Bench, as_each_user};

#[test]
fn a_denied_call_stays_denied_under_a_trace() {
    let bench = Bench::new(None);
    let notify = "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)";
    for (deny, expected) in [("", "ok"), ("'socket'", "EPERM")] {
        bench.policy(&format!(
            "main = 'a'\n[domains.a]\nexec = ['env']\nready = 'notify'\nsyscalls.deny = [{deny}]"
        ));
        for flags in ["", "--trace"] {
            let launcher = format!("2>/dev/null difc run {flags} app.toml --");
            assert_eq!(bench.attempt(&launcher, notify), expected, "{flags}");
        }
    }
}

#[test]
fn a_trace_quotes_no_file_that_the_domain_cannot_read() {
    // The kernel calls a removed file by a name that can be given to a link.
    let decoy = "fd = os.open('x', os.O_CREAT, 0o755); os.unlink('x')
os.symlink('../outside/script', 'x (deleted)'); os.execv(f'/proc/self/fd/{fd}', ['x'])";
    let bench = Bench::new(None);
    let secret = bench.path("../outside/secret");
    bench.file("../outside/script", format!("#!{}\n", secret.display()));
    bench.sh("chmod +x ../outside/*").printed("");
    let trace = |grants: &str, code: &str| {
        bench.attempt(&format!("2>trace difc run --trace {grants} --"), code);
        bench.read("trace")
    };
    let honest = "os.execv('../outside/script', ['x'])";
    assert!(trace("--read ../outside/script", honest).contains("outside/secret"));
    assert!(!trace("--write .", decoy).contains("outside/secret"));
}

/// Connects to each server while a thread turns the address into a harmless one and back.
const RACE: &str = "
import threading
address = ctypes.create_string_buffer(16); family = ctypes.c_ushort.from_buffer(address)
def flip():
    while True: family.value = socket.AF_UNSPEC; family.value = socket.AF_INET
threading.Thread(target=flip, daemon=True).start()
sys.setswitchinterval(1e-4)
for host in range(1, 65):
    address[2:8] = struct.pack('>H4B', PORT, 127, 0, 3, host)
    while True:
        with socket.socket() as s:
            libc.connect(s.fileno(), address, 16)
            if s.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b'\\1': break
";

#[test]
fn no_connection_escapes_the_audit_log() {
    as_each_user(|bench| {
        let first = TcpListener::bind("127.0.3.1:0").unwrap();
        let port = first.local_addr().unwrap().port();
        let addresses = Vec::from_iter((1..65).map(|host| format!("127.0.3.{host}:{port}")));
        let _others = Vec::from_iter(
            addresses[1..]
                .iter()
                .map(|it| TcpListener::bind(it).unwrap()),
        );
        let race = RACE.replace("PORT", &port.to_string());
        bench.allows(&format!("--audit log --connect {port}"), &race);
        let log = bench.read("log");
        let missing = Vec::from_iter(addresses.iter().filter(|it| !log.contains(*it)));
        assert!(missing.is_empty(), "{missing:?}");
    });
}

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HOME_PAGE: &str = "<p>home</p>\n";
pub const OWN_KEY: &str = "--key key.pem --cert cert.pem";
pub const RSA: &str = "rsa:2048";
pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A temporary folder with a site in `www`.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("www/index.html", HOME_PAGE);
        folder
    }

    /// With `key.pem` and `cert.pem` too.
    pub fn with_key(kind: &str) -> Self {
        let folder = Self::new();
        folder.run(&format!(
            "openssl req -x509 -newkey {kind} -nodes -keyout key.pem -out cert.pem \
             -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        ));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn command(&self, words: &str) -> Command {
        let mut words = words.split_whitespace();
        let mut command = Command::new(match words.next().unwrap() {
            "https-server" => env!("CARGO_BIN_EXE_https-server"),
            program => program,
        });
        command
            .args(words)
            .current_dir(&self.0)
            .stdin(Stdio::null());
        command
    }

    /// The output of a command that has to succeed.
    pub fn run(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

pub struct Server {
    pub process: Child,
    pub address: String,
    pub folder: Folder,
}

impl Server {
    pub fn start(folder: Folder, flags: &str) -> Self {
        let mut command = folder.command(&format!("https-server {flags} 0 www"));
        command.stdout(File::create(folder.path("log")).unwrap());
        command.stderr(File::create(folder.path("errors")).unwrap());
        let mut server = Self {
            process: command.process_group(0).spawn().unwrap(),
            address: String::new(),
            folder,
        };
        server.address = wait_for("the server to listen", || {
            assert_eq!(server.folder.read("errors"), "");
            let log = server.folder.read("log");
            let address = log.strip_prefix("listening on https://")?;
            Some(address.strip_suffix("/\n")?.to_owned())
        });
        server
    }

    /// Runs curl, with `@` for the server.
    pub fn curl(&self, words: &str) -> String {
        let words = words.replace('@', &format!("https://{}", self.address));
        self.folder
            .run(&format!("curl -sS --noproxy * -m 60 --path-as-is {words}"))
    }

    pub fn connect(&self) -> TcpStream {
        let connection = TcpStream::connect(&self.address).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection
    }

    /// A client that has asked for the home page with `cookie`, and keeps its connection busy.
    pub fn visit(&self, cookie: &str) -> Visitor {
        let words = format!("openssl s_client -quiet -connect {}", self.address);
        let mut command = self.folder.command(&words);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut client = command.spawn().unwrap();
        let request = format!("GET / HTTP/1.1\r\nHost: test\r\nCookie: {cookie}\r\n\r\n");
        let mut input = client.stdin.take().unwrap();
        let mut output = client.stdout.take().unwrap();
        std::thread::spawn(move || {
            while input.write_all(request.as_bytes()).is_ok() {
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        let mut status = [0; 12];
        output.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        client.stdout = Some(output);
        Visitor(client)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

pub struct Visitor(Child);

impl Drop for Visitor {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Every process beneath `ancestor`.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let with_parent = |entry: std::io::Result<fs::DirEntry>| {
        let pid: u32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let parent: u32 = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        Some((pid, parent))
    };
    let all = Vec::from_iter(fs::read_dir("/proc").unwrap().filter_map(with_parent));
    let (mut found, mut next) = (vec![ancestor], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(all.iter().filter(|it| it.1 == parent).map(|it| it.0));
        next += 1;
    }
    found.split_off(1)
}

/// The processes beneath `host` that belong to a domain.
pub fn processes_of(domain: &str, host: u32) -> Vec<u32> {
    let setting = format!("DIFC_DOMAIN={domain}\0");
    let belongs = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|it| it.contains(&setting))
    };
    descendants(host).into_iter().filter(belongs).collect()
}

//! A network of a test's own, with a name server, from which no packet can leave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::not_run::not_run;

const LOOPBACK_UP: &str = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))";

/// What the name server knows. Every other name does not exist.
const ZONE: [(&str, &str); 8] = [
    ("www.wild.test", "192.0.2.1"),
    ("api.wild.test", "192.0.2.1"),
    ("local.wild.test", "127.0.0.2"),
    ("files.test", "127.0.0.2"),
    ("other.test", "127.0.0.3"),
    ("alias.test", "127.0.0.2"),
    ("six.test", "::1"),
    ("api.test", "127.0.0.4"),
];

pub struct Island {
    asked: Arc<Mutex<Vec<String>>>,
}

impl Island {
    /// The names that the server has been asked about since the last call, sorted.
    pub fn asked(&self) -> Vec<String> {
        let mut names = std::mem::take(&mut *self.asked.lock().unwrap());
        names.sort();
        names.dedup();
        names
    }
}

/// Runs `test` on a thread whose children and threads have only loopback, and only that server.
pub fn on_an_island(test: impl FnOnce(&Island) + Send) {
    let settle = || {
        let apart = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_FS;
        if let Err(errno) = unshare(apart) {
            return not_run(&format!("it takes root to make a network ({errno})"));
        }
        let none = None::<&str>;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
        // Daemons that look names up would do so from outside.
        mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), none).unwrap();
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("resolv.conf", "nameserver 127.0.0.53\noptions timeout:20\n"),
            (
                "nsswitch.conf",
                "passwd: files\ngroup: files\nhosts: files dns\n",
            ),
            ("hosts", "127.0.0.1 localhost\n"),
        ] {
            let (ours, theirs) = (
                folder.path().join(name),
                std::path::Path::new("/etc").join(name),
            );
            std::fs::write(&ours, text).unwrap();
            // It may be a link into /run.
            if let Ok(target) = theirs.read_link() {
                let target = std::path::Path::new("/etc").join(target);
                let _ = std::fs::create_dir_all(target.parent().unwrap());
                let _ = std::fs::File::create_new(target);
            }
            mount(Some(&ours), &theirs, none, MsFlags::MS_BIND, none).unwrap();
        }
        let up = Command::new("python3").args(["-c", LOOPBACK_UP]).status();
        assert!(up.unwrap().success());

        let asked = Arc::<Mutex<Vec<String>>>::default();
        let (socket, log) = (
            UdpSocket::bind("127.0.0.53:53").unwrap(),
            Arc::clone(&asked),
        );
        thread::spawn(move || answer_datagrams(&socket, &log));
        // Before Landlock ABI 10, a gateway asks over TCP.
        let (listener, log) = (
            TcpListener::bind("127.0.0.53:53").unwrap(),
            Arc::clone(&asked),
        );
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|client| drop(answer_stream(client, &log)))
        });
        test(&Island { asked });
    };
    let named = thread::Builder::new().name(thread::current().name().unwrap().into());
    thread::scope(|scope| named.spawn_scoped(scope, settle).unwrap().join().unwrap());
}

fn answer_datagrams(socket: &UdpSocket, asked: &Mutex<Vec<String>>) {
    let mut buffer = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut buffer) {
        socket
            .send_to(&answer(&buffer[..length], asked), client)
            .unwrap();
    }
}

fn answer_stream(mut client: TcpStream, asked: &Mutex<Vec<String>>) -> std::io::Result<()> {
    loop {
        let mut length = [0; 2];
        client.read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        client.read_exact(&mut query)?;
        let reply = answer(&query, asked);
        client
            .write_all(&[&u16::try_from(reply.len()).unwrap().to_be_bytes(), &*reply].concat())?;
    }
}

fn answer(query: &[u8], asked: &Mutex<Vec<String>>) -> Vec<u8> {
    let query = Packet::parse(query).unwrap();
    let question = query.questions[0].clone();
    let name = question.qname.to_string();
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
    let known = ZONE.iter().find(|(known, _)| *known == name);
    let data = match (known.map(|(_, ip)| ip.parse().unwrap()), question.qtype) {
        (Some(IpAddr::V4(ip)), QTYPE::TYPE(TYPE::A)) => Some(RData::A(ip.into())),
        (Some(IpAddr::V6(ip)), QTYPE::TYPE(TYPE::AAAA)) => Some(RData::AAAA(ip.into())),
        _ => None,
    };
    if known.is_none() {
        *reply.rcode_mut() = RCODE::NameError;
    }
    let record = |data| ResourceRecord::new(question.qname.clone(), CLASS::IN, 60, data);
    reply.answers.extend(data.map(record));
    reply.questions.push(question);
    asked.lock().unwrap().push(name);
    reply.build_bytes_vec().unwrap()
}

/// Serves `body` over HTTP at `address`, and keeps each request's first line.
pub fn web_server(
    address: &str,
    body: impl Into<Vec<u8>>,
) -> (SocketAddr, Arc<Mutex<Vec<String>>>) {
    let (listener, body) = (TcpListener::bind(address).unwrap(), body.into());
    let (address, requests) = (
        listener.local_addr().unwrap(),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let log = Arc::clone(&requests);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            log.lock().unwrap().extend(head.into_iter().next());
            let head = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = client.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (address, requests)
}

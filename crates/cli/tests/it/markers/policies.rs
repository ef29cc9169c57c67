//! Random policies over the files and addresses of a [`World`](super::world::World).

use fastrand::Rng;

use super::world::{DOMAINS, FILES, PORTS, SOCKETS};

const GRANTS: [&str; 21] = [
    "'top'",
    "'a'",
    "'a/f'",
    "'a/fifo'",
    "'a/sub'",
    "'a/sub/deep'",
    "'to-sub'",
    "'b'",
    "'b/sub'",
    "'b/sub/g'",
    "'b/to-f'",
    "'c'",
    "'run'",
    "'../tmp'",
    "{ path = 'a', except = ['sub'] }",
    "{ path = 'a', except = ['sub/deep'] }",
    "{ path = 'a', except = ['f', 'fifo'] }",
    "{ path = 'a', except = ['**/h'] }",
    "{ path = 'b', except = ['sub/g', 'absent'] }",
    "{ path = 'b', except = ['**/new'] }",
    "{ path = 'c/later', create = true }",
];
const READ_ONLY: [&str; 2] = ["'.'", "{ path = '.', except = ['a', 'b/sub'] }"];
const WRITE_ONLY: [&str; 2] = [
    "{ path = 'a', read_only = ['sub', 'fifo'] }",
    "{ path = 'b', read_only = ['f'], except = ['sub'] }",
];

/// `node`, or for some files that the run made, a file beside it. A claim about a path that a pattern
/// above matches makes it an exception, and one about the former place of a link follows that link.
pub fn claimable(node: &str) -> String {
    let is_new = node
        .strip_prefix("file:")
        .is_some_and(|path| !FILES.contains(&path));
    let is_special = ["/h", "/new", "/to-f"]
        .iter()
        .any(|name| node.ends_with(name));
    format!("{node}{}", if is_new && is_special { "~" } else { "" })
}

/// Up to `most` of `choices`. Sparse grants leave most places with no path between them.
fn some(rng: &mut Rng, most: usize, choices: &[impl ToString]) -> Vec<String> {
    let count = rng.usize(..=most);
    rng.choose_multiple(choices.iter().map(ToString::to_string), count)
}

/// The table of a domain that runs the copier, with `read` and `write` besides what that needs.
pub fn domain(name: &str, read: &[String], write: &[String]) -> String {
    format!(
        "[domains.{name}]\nexec = ['python3', '-I', '-S', '../control/copier.py', '{name}', '../control', '../logs/{name}']\n\
         read = ['../control', {}]\nwrite = ['../logs/{name}', {}]\n",
        read.join(", "),
        write.join(", ")
    )
}

/// It may be one that difc refuses. `private` is the chance that a domain has a view.
pub fn random(rng: &mut Rng, host: &str, private: f64) -> String {
    let ports = PORTS
        .iter()
        .flat_map(|port| [port.to_string(), format!("'{host}:{port}'")]);
    let sockets = SOCKETS.iter().map(|path| format!("'unix:{path}'"));
    let addresses = Vec::from_iter(ports.chain(sockets));
    // The first port and the first socket have servers outside the run.
    let is_vacant = |it: &&String| !it.contains(&PORTS[0].to_string()) && !it.contains(SOCKETS[0]);
    let vacant = Vec::from_iter(addresses.iter().filter(is_vacant));

    let mut text = String::new();
    // A table of its own takes an endpoint, or a socket, out of the network.
    let endpoints = PORTS.map(|port| format!("[net.'{host}:{port}']\n"));
    text.extend(some(rng, 2, &endpoints));
    text.extend(some(rng, 1, &[format!("[files.'{}']\n", SOCKETS[0])]));
    let mut listened = Vec::<String>::new();
    for (index, name) in DOMAINS.iter().enumerate() {
        let read = some(rng, 2, &[&GRANTS[..], &READ_ONLY].concat());
        let write = some(rng, 2, &[&GRANTS[..], &WRITE_ONLY].concat());
        let is_piped_into = text.contains(&format!("'{name}'"));
        text += &domain(name, &read, &write);
        text += &format!("private = {}\n", rng.f64() < private);
        if rng.bool() {
            let mut connect = some(rng, 1, &addresses);
            connect.extend(some(rng, 1, &listened));
            let listen = some(rng, 1, &vacant);
            text += &format!(
                "connect = [{}]\nlisten = [{}]\n",
                connect.join(", "),
                listen.join(", ")
            );
            listened.extend(listen);
        }
        let later = rng.choice(&DOMAINS[index + 1..]);
        let pipe = later.map_or("'null'".into(), |it| format!("'{it}'"));
        let file = format!("{{ file = 'b/sub/{name}.out', append = true }}");
        for stream in ["stdout", "stderr"] {
            let sinks = ["'null'", "'null'", "'null'", "'terminal'", &pipe, &file];
            text += &format!("{stream} = {}\n", rng.choice(sinks).unwrap());
        }
        if later.is_some() && rng.u8(..6) == 0 {
            text += &format!("fds.3.to = {pipe}\n");
        }
        if !is_piped_into && rng.u8(..4) == 0 {
            text += "stdin = 'terminal'\n";
        }
    }
    text
}

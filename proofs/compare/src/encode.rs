//! difc-core's values as the words that `Oracle/Decode.lean` reads.
//!
//! No match has a wildcard, so a new kind of grant does not compile until the model knows of it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use difc_core::labels::{Gate, MINTED, Member, Mode, Object, Requests, Site};
use difc_core::models::categories::{self, Category};
use difc_core::models::compartments::Issuer;
use difc_core::models::levels::Level;
use difc_core::models::tags::{self, Capability, Tag};
use difc_core::models::{Label, Set};
use difc_core::net::{Address, Endpoint};
use difc_core::origin::Spanned;
use difc_core::paths::Subtree;
use difc_core::spec::{Claim, Grant, Opened, Resource, Selection, Stream};

pub trait Encode {
    fn encode(&self, out: &mut String);
}

/// Words that are encoded already.
pub struct Words(pub String);

/// Its arguments, encoded one after the other.
macro_rules! words {
    ($($part:expr),* $(,)?) => {{
        let mut out = String::new();
        $($crate::encode::Encode::encode(&$part, &mut out);)*
        $crate::encode::Words(out)
    }};
}
pub(crate) use words;

pub fn list<T: Encode>(items: impl IntoIterator<Item = T>) -> Words {
    let (mut count, mut out) = (0_usize, String::new());
    for item in items {
        item.encode(&mut out);
        count += 1;
    }
    words!(count, Words(out))
}

impl Encode for Words {
    fn encode(&self, out: &mut String) {
        out.push_str(&self.0);
    }
}

macro_rules! as_displayed {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut String) {
                let _ = write!(out, "{self} ");
            }
        }
    )*};
}
as_displayed!(str, String, u8, u16, u64, usize, i32);

/// Encodes each type as the value of an expression.
macro_rules! encode_as {
    ($($(<$($generic:ident $(: $bound:path)?),*>)? for $type:ty, |$this:ident| $value:expr;)*) => {$(
        impl<$($($generic: Encode $(+ Copy + $bound)?),*)?> Encode for $type {
            fn encode(&self, out: &mut String) {
                let $this = self;
                $value.encode(out);
            }
        }
    )*};
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut String) {
        (**self).encode(out);
    }
}

encode_as! {
    for bool, |it| u8::from(*it);
    <T> for Vec<T>, |it| list(it);
    <T> for Option<T>, |it| list(it);
    <A, B> for (A, B), |it| words!(it.0, it.1);
    <T> for Spanned<T>, |it| it.value;
    <T: Ord> for Set<T>, |it| list(it.iter());
    <T: Ord> for Label<T>, |it| words!(it.secrecy(), it.integrity());
    for Path, |it| list(it.iter().skip(1).map(|name| name.to_string_lossy().into_owned()));
    for PathBuf, |it| it.as_path();
    for Level, |it| it.0;
    for Issuer, |it| it.0;
    for Tag, |it| it.0 & !MINTED;
    for Category, |it| match it {
        Category::Secrecy(id) | Category::Integrity(id) => id & !MINTED,
    };
    for Capability, |it| match it {
        Capability::Add(tag) => words!("+", tag),
        Capability::Remove(tag) => words!("-", tag),
    };
    for categories::Principal, |it| words!(it.label(), it.owns());
    for Object, |it| words!(it.levels, it.categories, it.tags);
    for Subtree, |it| words!(it.root, list(it.holes.iter().map(|hole| relative(hole, &it.root))));
    for Endpoint, |it| words!(host(it), it.port(), it.is_loopback(), it.is_wildcard());
    for Site, |it| words!(it.endpoint, it.own);
    for Gate, |it| words!(it.callers, it.level, it.has_auth);
    for Requests, |it| words!(list(it.calls.keys()), it.spawns);
    for Claim, |it| words!(it.from, it.to, it.except_through);
    for Grant, |it| resource(&it.resource);
    for Address, |it| match it {
        Address::Port(port) => words!("port", port),
        Address::Endpoint(endpoint) => words!("endpoint", endpoint),
        Address::Unix(path) => words!("unix", path),
    };
    for Mode, |it| match it {
        Mode::Read => "read",
        Mode::Load => "load",
        Mode::Send => "send",
        Mode::Both => "both",
    };
    for Stream, |it| match it {
        Stream::Null => words!("null"),
        Stream::Terminal => words!("terminal"),
        Stream::Spawner => words!("spawner"),
        Stream::FromPipe => words!("from-pipe"),
        Stream::ToPipe(reader) => words!("to-pipe", reader),
        Stream::ToFile { path, .. } => words!("to-file", path),
        Stream::ToHost => words!(NOT_MODELLED),
        Stream::Inherited => words!("inherited"),
        Stream::Systemd(_) => words!("systemd"),
    };
    for Selection, |it| match it {
        Selection::Domain(domain) => words!("domain", domain),
        Selection::Region(region) => words!("region", region),
        Selection::File(path) => words!("file", path),
        Selection::Secret(_) => words!(NOT_MODELLED),
        Selection::Net => words!("net"),
        Selection::Endpoint(endpoint) => words!("endpoint", endpoint),
        Selection::Terminal => words!("terminal"),
        Selection::Host => words!("host"),
        Selection::Labelled(Member::Tag(tag)) => words!("tag", tag),
        Selection::Labelled(Member::Category(category)) => words!("category", category),
        Selection::Outside => words!("outside"),
    };
}

/// Without the global capabilities, which it does not show.
pub fn own_tags(principal: &tags::Principal) -> Words {
    words!(principal.label(), principal.capabilities())
}

fn relative(hole: &Path, root: &Path) -> PathBuf {
    Path::new("/").join(hole.strip_prefix(root).unwrap_or(hole))
}

fn host(endpoint: &Endpoint) -> String {
    let name = || endpoint.name().unwrap_or_default().to_owned();
    endpoint.ip().map_or_else(name, |ip| ip.to_string())
}

/// The model refuses this word, so a case with it cannot pass unnoticed.
const NOT_MODELLED: &str = "not-modelled";

fn resource(resource: &Resource) -> Words {
    match resource {
        Resource::Files(files) => {
            let on_request = match files.opened {
                Opened::AtLaunch | Opened::ForTenant(_) => false,
                Opened::OnRequest => true,
            };
            words!("files", files.tree, files.mode, on_request)
        }
        Resource::System => words!("system"),
        Resource::Device(path) => words!("device", path),
        Resource::Scratch => words!("scratch"),
        Resource::Report(path) => words!("report", path),
        Resource::Descriptor(number, stream) => words!("descriptor", number, stream),
        Resource::Terminal => words!("terminal"),
        Resource::Connect(address) => words!("connect", address),
        Resource::Http(rule) => words!("connect", rule.address()),
        Resource::Certificates => words!(NOT_MODELLED),
        Resource::Listen(address) => words!("listen", address),
        Resource::Accept(port) => words!("accept", port),
        Resource::NameServers { .. } => words!("name-servers"),
        Resource::OwnProc
        | Resource::Own(_)
        | Resource::EphemeralPort
        | Resource::Hosts
        | Resource::Interfaces
        | Resource::OwnSockets
        | Resource::NotifySocket
        | Resource::ControlSocket { .. } => words!("internal"),
    }
}

//! JSON that is written as it is made, since a short policy can have millions of rights.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Write};

use difc_policy::ascii_json;
use serde::{Serialize, Serializer};
use serde_json::Value;

/// Keys may be added to the JSON of a command without a change of this version.
const VERSION: u32 = 1;

type Items<'a, T> = RefCell<Box<dyn Iterator<Item = T> + 'a>>;

/// A value that can be written once.
pub enum Json<'a> {
    Value(Value),
    Array(Items<'a, Value>),
    Object(Items<'a, (&'a str, Json<'a>)>),
}

impl<'a> Json<'a> {
    pub fn array(items: impl Iterator<Item = Value> + 'a) -> Self {
        Self::Array(RefCell::new(Box::new(items)))
    }

    pub fn object(entries: impl IntoIterator<Item = (&'a str, Self)> + 'a) -> Self {
        Self::Object(RefCell::new(Box::new(entries.into_iter())))
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(value) => value.serialize(serializer),
            Self::Array(items) => serializer.collect_seq(&mut *items.borrow_mut()),
            Self::Object(entries) => serializer.collect_map(&mut *entries.borrow_mut()),
        }
    }
}

/// Writes a value in ASCII, indented, and a line break.
pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(Ascii(&mut *out), value)?;
    writeln!(out)
}

/// Writes an object with the keys of `document`, `more` and `version`, in order.
pub fn write_document<'a>(
    out: &mut dyn Write,
    mut document: Value,
    more: impl IntoIterator<Item = (&'a str, Json<'a>)>,
) -> io::Result<()> {
    document["version"] = VERSION.into();
    let known = document.as_object_mut().into_iter().flatten();
    let mut all =
        BTreeMap::from_iter(known.map(|(key, it)| (key.as_str(), Json::Value(it.take()))));
    for (key, value) in more {
        all.insert(key, value);
    }
    write(out, &all)
}

/// Escapes all but ASCII. serde_json never splits a character between two writes.
struct Ascii<'a>(&'a mut dyn Write);

impl Write for Ascii<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|&byte| byte < 0x7f) {
            return self.0.write(bytes);
        }
        let escaped = ascii_json(&String::from_utf8_lossy(bytes));
        self.0.write_all(escaped.as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

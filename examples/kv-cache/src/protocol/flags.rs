//! The key and the flags of a meta command.

use std::borrow::Cow;
use std::io::Write;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Fault, Result, UNKNOWN, key, number};

const MAX_FLAGS: usize = 17;
/// With its `O`.
const MAX_OPAQUE: usize = 32;

pub struct Request<'a> {
    pub key: Cow<'a, [u8]>,
    key_as_sent: &'a [u8],
    words: &'a [&'a [u8]],
}

impl<'a> Request<'a> {
    /// Checks each flag, whether or not the command has a use for it.
    pub fn new(key_as_sent: &'a [u8], words: &'a [&'a [u8]]) -> Result<Self> {
        let mut request = Self {
            key: key(key_as_sent)?.into(),
            key_as_sent,
            words,
        };
        if words.len() > MAX_FLAGS {
            return Err(Fault::Reply("CLIENT_ERROR options flags are too long"));
        }
        for (index, (flag, token)) in request.flags().enumerate() {
            let (is_valid, error) = match flag {
                _ if words[..index].iter().any(|word| word[0] == flag) => {
                    (false, "CLIENT_ERROR duplicate flag")
                }
                b'N' | b'R' | b'T' => (number::<i64>(token).is_some(), BAD_TOKEN),
                b'C' => (number::<u64>(token).is_some(), BAD_TOKEN),
                b'F' => (
                    number::<u32>(token).is_some(),
                    "CLIENT_ERROR bad command line format",
                ),
                b'D' => (
                    number::<u64>(token).is_some(),
                    "CLIENT_ERROR invalid numeric delta value",
                ),
                b'J' => (
                    number::<u64>(token).is_some(),
                    "CLIENT_ERROR invalid numeric initial value",
                ),
                b'M' => (
                    token.len() == 1,
                    "CLIENT_ERROR incorrect length for M token",
                ),
                b'O' => (token.len() < MAX_OPAQUE, LONG_OPAQUE),
                _ => (
                    b"bcfhklqstuvILP".contains(&flag),
                    "CLIENT_ERROR invalid flag",
                ),
            };
            if !is_valid {
                return Err(Fault::Reply(error));
            }
        }
        if request.has(b'b') {
            let decoded = BASE64_STANDARD.decode(key_as_sent);
            let decoded = decoded.map_err(|_| Fault::Reply("CLIENT_ERROR error decoding key"));
            request.key = decoded?.into();
        }
        Ok(request)
    }

    /// For `md` and `ma`, which have one message for nearly all that can be wrong with a flag.
    pub fn terse(words: &'a [&'a [u8]]) -> Result<Self> {
        let (word, flags) = words.split_first().ok_or(UNKNOWN)?;
        Self::new(key(word)?, flags).map_err(|fault| match fault {
            Fault::Reply(LONG_OPAQUE) => fault,
            _ => Fault::Reply("CLIENT_ERROR invalid or duplicate flag"),
        })
    }

    /// Each letter with its token, in the order sent.
    pub fn flags(&self) -> impl Iterator<Item = (u8, &'a [u8])> + use<'a> {
        self.words.iter().map(|word| (word[0], &word[1..]))
    }

    pub fn token(&self, flag: u8) -> Option<&'a [u8]> {
        self.flags().find(|it| it.0 == flag).map(|it| it.1)
    }

    pub fn has(&self, flag: u8) -> bool {
        self.token(flag).is_some()
    }

    pub fn number<T: FromStr>(&self, flag: u8) -> Option<T> {
        self.token(flag).and_then(number)
    }

    /// Writes a reply's line. `answer` is asked about each flag in turn but the key and the opaque.
    pub fn reply(
        &self,
        out: &mut Vec<u8>,
        code: &str,
        mut answer: impl FnMut(u8) -> Option<i128>,
    ) -> Result {
        out.extend(code.as_bytes());
        for (flag, token) in self.flags() {
            match flag {
                b'O' => out.extend([b" O", token].concat()),
                b'k' if self.has(b'b') => out.extend([b" k", self.key_as_sent, b" b"].concat()),
                b'k' => out.extend([b" k", self.key_as_sent].concat()),
                _ => {
                    if let Some(value) = answer(flag) {
                        write!(out, " {}{value}", char::from(flag))?;
                    }
                }
            }
        }
        Ok(())
    }
}

const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format";
const LONG_OPAQUE: &str = "CLIENT_ERROR opaque token too long";

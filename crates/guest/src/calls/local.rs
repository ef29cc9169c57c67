//! A client for a service in the same process, for tests.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use difc_guest_sys::wire::Ending;

use super::attachments::{self, Attachment, Fetched, Got, Want};
use crate::{Error, Result, Service, lock};

const DOMAIN: &str = "in-process";

pub(super) struct Local(pub(super) Mutex<Box<dyn Service + Send>>);

/// A message, with what is attached to it.
pub(super) type Message = (Vec<u8>, Vec<Attachment>);

impl std::fmt::Debug for Local {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Local")
    }
}

fn delivering<T>(attached: Vec<Attachment>, decode: impl FnOnce() -> T) -> T {
    let got = attached.into_iter().map(|attachment| {
        (
            Want::Attached(attachment.key, attachment.kind),
            Got::Descriptor(attachment.fd),
        )
    });
    attachments::with_fetched(
        Fetched {
            got: got.collect(),
            missing: None,
        },
        decode,
    )
    .0
}

impl Local {
    pub(super) fn encode(entry: &str, arguments: &impl serde::Serialize) -> Result<Message> {
        let mut request = Vec::new();
        let (encoded, attached) =
            attachments::collect(|| super::codec::encode(arguments, &mut request));
        encoded
            .map(|()| (request, attached))
            .ok_or_else(|| Error::malformed(DOMAIN, entry, "the arguments cannot be encoded"))
    }

    pub(super) fn call(&self, entry: &str, (request, attached): Message) -> Result<Message> {
        let (mut service, mut reply) = (lock(&self.0), Vec::new());
        let index = service.entries().iter().position(|name| *name == entry);
        let index =
            index.ok_or_else(|| Error::Denied(format!("the service has no entry `{entry}`")))?;
        let run = || {
            attachments::collect(|| {
                delivering(attached, || service.call(index, &request, &mut reply))
            })
        };
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok((Ok(()), attached)) => Ok((reply, attached)),
            Ok(_) => Err(Error::malformed(
                DOMAIN,
                entry,
                "the service rejected the request, or its result cannot be encoded",
            )),
            Err(panic) => {
                let message = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                let mut ending = Ending::default();
                (ending.code, ending.panic) = (
                    Some(101),
                    Some(format!("panicked: {}", message.unwrap_or_default())),
                );
                Err(Error::crashed(DOMAIN, ending))
            }
        }
    }

    pub(super) fn decode<R: serde::de::DeserializeOwned>(
        entry: &str,
        (reply, attached): Message,
    ) -> Result<R> {
        delivering(attached, || super::codec::decode(&reply))
            .ok_or_else(|| Error::malformed(DOMAIN, entry, "the reply has the wrong type"))
    }
}

//! Open files as arguments.

use std::fs::File;
use std::os::fd::AsFd;

use difc_guest_sys::run::Attached;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::calls::attachments::{self, Attachment};

macro_rules! passed_file {
    ($name:ident, $kind:ident, $purpose:literal, $key:literal) => {
        #[doc = concat!("An argument that gives the callee one regular file, only for ", $purpose, ".")]
        ///
        #[doc = concat!("The callee needs a `", $key, "` grant that covers the file and has the entry in `passed_to`, or the call fails with")]
        /// [`Error::Denied`](crate::Error::Denied). It gets an offset of its own, which starts at the caller's.
        #[derive(Debug)]
        pub struct $name(pub File);

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                attachments::serialize(Attachment::new(Attached::$kind, self.0.as_fd()), serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                attachments::deserialize(Attached::$kind, deserializer).map(|fd| Self(fd.into()))
            }
        }
    };
}

passed_file!(ReadOnlyFile, ReadOnly, "reading", "read");
passed_file!(WriteOnlyFile, WriteOnly, "writing", "write");

//! Between the types of the wire and those of the core.

use difc_core::labels::Labels;
use difc_core::origin::Name;
use difc_core::{models, spec};
use difc_guest_sys::run::Reply;
use difc_guest_sys::wire::{self, Recycle, Right};

use crate::answer::{Granted, plain_run};

pub(crate) fn labels_reply(labels: &Labels, privileges: Vec<String>) -> Granted {
    plain_run(Reply::Standing {
        label: wire_label(labels),
        privileges,
    })
}

pub(crate) fn labels_of(label: wire::Label) -> Labels {
    let names = |names: Vec<String>| names.into_iter().map(Name::new).collect();
    let mut labels = Labels::default();
    labels.level = label.level.map(Name::new);
    labels.label = names(label.categories);
    labels.secrecy = names(label.secrecy);
    labels.integrity = names(label.integrity);
    labels
}

pub(crate) fn wire_label(labels: &Labels) -> wire::Label {
    let names = |names: &[Name]| names.iter().map(|name| name.value.clone()).collect();
    let mut label = wire::Label::default();
    label.level = labels.level.as_ref().map(|level| level.value.clone());
    label.categories = names(&labels.label);
    label.secrecy = names(&labels.secrecy);
    label.integrity = names(&labels.integrity);
    label
}

pub(crate) fn wire_right(right: models::Right) -> Right {
    match right {
        models::Right::None => Right::None,
        models::Right::Read => Right::Read,
        models::Right::ReadWrite => Right::ReadWrite,
    }
}

pub(crate) fn model_right(right: Right) -> models::Right {
    models::Right::new(right > Right::None, right == Right::ReadWrite)
}

pub(crate) fn wire_recycle(recycle: spec::Recycle) -> Recycle {
    match recycle {
        spec::Recycle::Never => Recycle::Never,
        spec::Recycle::Session => Recycle::Session,
        spec::Recycle::Call => Recycle::Call,
    }
}

//! The requests about labels and instances that reach the host's events and the audit log.

use difc_guest_sys::run::{FileMode, Request, SpawnOption};
use difc_guest_sys::wire::Label;

use crate::answer::Refusal;
use crate::findings::{Act, Finding};

/// How much is kept of a text that a guest has chosen.
const MAX_TEXT: usize = 1024;

/// A request that failed for want of a file or a descriptor had been allowed.
pub(crate) fn finding(act: Act, refusal: Option<&Refusal>) -> Option<Finding> {
    let reason = match refusal {
        Some(Refusal::Denied(why) | Refusal::Quota(why)) => Some(cut(why.clone())),
        Some(Refusal::Illegal) => return None,
        Some(Refusal::Os(_)) | None => None,
    };
    Some(Finding::Decided(act, reason))
}

/// `None` for the requests that are not recorded.
pub(crate) fn act_of(request: &Request) -> Option<Act> {
    Some(match request {
        Request::SetLabel { label } => Act::Relabel(cut(format!("itself as {}", braced(label)))),
        Request::Assign {
            instance,
            label,
            capabilities,
        } => {
            let (label, capabilities) = (braced(label), capabilities.join(", "));
            Act::Relabel(cut(format!(
                "instance {instance} as {label} with [{capabilities}]"
            )))
        }
        Request::Drop { privileges } => Act::Drop(cut(privileges.join(", "))),
        Request::Pass {
            instance,
            capabilities,
        } => Act::Pass(format!(
            "{} to instance {instance}",
            cut(capabilities.join(", "))
        )),
        Request::Lend { tag, instance } => {
            let to = instance.map_or("nobody".into(), |id| format!("instance {id}"));
            Act::Lend(format!("{} to {to}", cut(tag.clone())))
        }
        Request::Spawn { domain, options } => Act::Spawn(spawn(domain, options)),
        Request::End { instance } => Act::End(*instance),
        Request::Restore { instance } => Act::Restore(*instance),
        Request::OpenFile { path, mode } => {
            let purpose = if *mode == FileMode::Read {
                "reading"
            } else {
                "writing"
            };
            Act::Open(format!(
                "{} for {purpose}",
                cut(String::from_utf8_lossy(path).into())
            ))
        }
        _ => return None,
    })
}

/// Arguments and input are left out, since they are the data that the labels guard.
pub(crate) fn spawn(domain: &str, options: &[SpawnOption]) -> String {
    let parts = options.iter().filter_map(|option| match option {
        SpawnOption::Label(label) => Some(format!(" as {}", braced(label))),
        SpawnOption::Privilege(name) => Some(format!(" with {name}")),
        SpawnOption::Param(name, value) => Some(format!(" for {name}={value}")),
        SpawnOption::Inherit => Some(" as itself".into()),
        _ => None,
    });
    cut(parts.fold(domain.to_owned(), |all, part| all + &part))
}

/// `{secrecy: a, b; integrity: c}`.
fn braced(label: &Label) -> String {
    let sides = [
        ("level", label.level.as_slice()),
        ("label", &label.categories),
        ("secrecy", &label.secrecy),
        ("integrity", &label.integrity),
    ];
    let stated = sides.iter().filter(|(_, names)| !names.is_empty());
    let stated = stated.map(|(key, names)| format!("{key}: {}", names.join(", ")));
    format!("{{{}}}", Vec::from_iter(stated).join("; "))
}

fn cut(text: String) -> String {
    match text.char_indices().nth(MAX_TEXT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

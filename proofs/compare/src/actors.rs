//! Those who run: the labels that they have come to have, and what may pass between them.

use difc_core::run::{Delivery, End, InstanceId, Refusal, Run};

use crate::case::Case;
use crate::encode::Encode;
use crate::names;

#[derive(Clone, Copy)]
pub struct Actor {
    pub id: InstanceId,
    /// `None` is the host.
    pub domain: Option<usize>,
}

impl Encode for Actor {
    fn encode(&self, out: &mut String) {
        self.domain.map(|domain| (domain, self.id.0)).encode(out);
    }
}

impl std::fmt::Display for Actor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.domain {
            Some(_) => self.id.fmt(f),
            None => f.write_str("host"),
        }
    }
}

/// Whether a message on a new one-way communicator arrives.
fn delivers(run: &mut Run, sender: InstanceId, receiver: InstanceId) -> Result<bool, Refusal> {
    let (queues, instances) = (&mut run.communicators, &run.instances);
    let name = queues.create(instances, sender, false, 0)?;
    queues.open_end(instances, sender, &name, End::Write)?;
    queues.open_end(instances, receiver, &name, End::Read)?;
    queues.send(instances, sender, &name, End::Write, Vec::new())?;
    let delivery = queues.receive(instances, receiver, &name, End::Read)?;
    queues.close_end(instances, sender, &name, End::Write)?;
    queues.close_end(instances, receiver, &name, End::Read)?;
    Ok(matches!(delivery, Delivery::Message(_)))
}

pub fn compare(run: &mut Run, actors: &[Actor], case: &mut Case) {
    let running = actors
        .iter()
        .filter_map(|actor| Some((*actor, run.instances.context(actor.id).ok()?.clone())));
    let running = Vec::from_iter(running);
    for (actor, context) in &running {
        let (labels, privileges) = run.rules.describe(context);
        let sides = [
            ("secrecy", labels.secrecy),
            ("integrity", labels.integrity),
            ("category", labels.label),
        ];
        let held = sides
            .into_iter()
            .flat_map(|(side, all)| all.into_iter().map(move |name| (side, name.value)));
        for (side, name) in held.chain(privileges.into_iter().map(|name| ("privilege", name))) {
            case.state(format!("{side}:{actor}:{}", names::numbered(&name)));
        }
        for (other, that) in &running {
            let delivers = delivers(run, actor.id, other.id).unwrap_or(false);
            case.verdict("message", format!("message:{actor}>{other}"), delivers);
            let may_join = run.rules.may_join(context, that).is_ok();
            case.verdict("join", format!("join:{actor}:{other}"), may_join);
        }
    }
}

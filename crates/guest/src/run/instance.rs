//! Another instance: calling it, delegating to it, and controlling it.

use std::sync::{Arc, OnceLock};

use difc_guest_sys::run::{Reply, Request};
use difc_guest_sys::wire::Label;

use super::{Runtime, strings};
use crate::calls::Pool;
use crate::control::unexpected;
use crate::{Client, Identity, Result};

/// A handle to one instance. It grants nothing: each method takes what the policy says of the two
/// domains. A host controls, and may delegate to, every instance.
#[derive(Clone, Debug)]
pub struct Instance {
    pub(super) runtime: Runtime,
    id: u64,
    pool: OnceLock<Arc<Pool>>,
}

impl Instance {
    pub(super) fn new(runtime: Runtime, id: u64) -> Self {
        let pool = OnceLock::new();
        Self { runtime, id, pool }
    }

    /// Its id, which no other instance in the run ever has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What the monitor knows of it, if it is this instance's child, caller or callee. Ask this of a
    /// plug-in before you call it.
    pub fn identity(&self) -> Result<Identity> {
        Identity::of(&self.runtime.0.regions.control, self.id)
    }

    /// A client for the entries that this domain's `calls` lists, in this instance of an on-demand
    /// domain. A call needs labels that let data move both ways, and from the first call on, the
    /// channel keeps both sides' labels so.
    pub fn client<C: From<Client>>(&self) -> Result<C> {
        let pool = match self.pool.get() {
            Some(pool) => pool,
            None => self.shared_pool().map(|it| self.pool.get_or_init(|| it))?,
        };
        Ok(Client::new(pool.clone()).into())
    }

    fn shared_pool(&self) -> Result<Arc<Pool>> {
        let (shared, instance) = (&self.runtime.0, self.id);
        if let Some(pool) = self.runtime.pool_of(instance) {
            return Ok(pool);
        }
        // Asked with the lock released, since a host's monitor takes it in `nudge`.
        let Reply::Callee { domain, entries } = self.runtime.ask(Request::Callee { instance })?.0
        else {
            return Err(unexpected());
        };
        Ok(self.runtime.keep_pool(
            instance,
            &Arc::new(Pool::of_instance(
                shared.regions.clone(),
                domain,
                entries,
                instance,
            )),
        ))
    }

    /// Gives it copies of capabilities. It takes `delegates`, and labels that let data go there.
    pub fn pass(&self, capabilities: impl IntoIterator<Item: Into<String>>) -> Result<()> {
        let (instance, capabilities) = (self.id, strings(capabilities));
        self.runtime.order(Request::Pass {
            instance,
            capabilities,
        })
    }

    /// Puts it in charge of the memory of a tag that this instance made, beside its creator and in
    /// place of any earlier delegate. It takes the same as [`pass`](Self::pass).
    pub fn lend(&self, tag: &str) -> Result<()> {
        let (tag, instance) = (tag.to_owned(), Some(self.id));
        self.runtime.order(Request::Lend { tag, instance })
    }

    /// Its label. It takes `controls`.
    pub fn label(&self) -> Result<Label> {
        Ok(self
            .runtime
            .standing(Request::Standing { instance: self.id })?
            .0)
    }

    /// What it owns, and its capabilities. It takes `controls`.
    pub fn privileges(&self) -> Result<Vec<String>> {
        Ok(self
            .runtime
            .standing(Request::Standing { instance: self.id })?
            .1)
    }

    /// Replaces its tags and capabilities with any at all. It takes `controls`, and what the
    /// instance holds still has to stay safe.
    pub fn relabel(&self, label: &Label, capabilities: &[&str]) -> Result<()> {
        self.runtime.order(Request::Assign {
            instance: self.id,
            label: label.clone(),
            capabilities: strings(capabilities.iter().copied()),
        })
    }

    /// Has a clean instance, with a new id and the declared label, take its place. It takes
    /// `controls`.
    pub fn restore(&self) -> Result<()> {
        self.runtime.order(Request::Restore { instance: self.id })
    }

    /// Begins to end it, as the end of the run would. It takes `controls`, or to be its parent.
    pub fn end(&self) -> Result<()> {
        self.runtime.order(Request::End { instance: self.id })
    }
}

//! Every request, and when it is legal.

use std::io;
use std::os::fd::OwnedFd;

use difc_guest_sys::sys::socket::MAX_FDS;
use difc_guest_sys::wire::{self, Reply, Request, Right};

use super::control::{Answer, failed};
use super::{Broker, Party};

/// Why a request is not granted. Only the last is held against the guest.
pub(super) enum Refusal {
    Denied(String),
    Os(io::Error),
    /// The guest library never asks this.
    Illegal,
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Os(error)
    }
}

pub(super) type Granted = Result<(Reply, Vec<OwnedFd>), Refusal>;

pub(super) fn plain(reply: Reply) -> Granted {
    Ok((reply, Vec::new()))
}

pub(super) fn legal(condition: bool) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(Refusal::Illegal)
}

impl Broker {
    /// The answer to a request, or `None` if the request is illegal.
    pub(super) fn answer(&mut self, id: u64, party: Party, request: Request) -> Option<Answer> {
        match self.decide(id, party, request) {
            Ok(answer) => Some(answer),
            Err(Refusal::Denied(reason)) => Some(Some((Reply::Denied(reason), Vec::new()))),
            Err(Refusal::Os(error)) => Some(Some((failed(&error), Vec::new()))),
            Err(Refusal::Illegal) => None,
        }
    }

    fn decide(&mut self, id: u64, party: Party, request: Request) -> Result<Answer, Refusal> {
        let right = |region: usize| self.rights.right(party, region);
        let granted = match request {
            Request::Hello {
                version: wire::VERSION,
            } => plain(Reply::Welcome {
                instance: id,
                window: self.regions.window(),
            }),
            Request::Hello { .. } => Err(Refusal::Denied("the program needs a later difc".into())),

            Request::Regions { from } => {
                let rights = (from..self.regions.len()).map(|region| (region, right(region)));
                let held = Vec::from_iter(
                    rights
                        .filter(|(_, right)| *right > Right::None)
                        .take(MAX_FDS),
                );
                let infos = held
                    .iter()
                    .map(|&(region, right)| self.regions.info(region, right))
                    .collect();
                let fds = held
                    .iter()
                    .map(|&(region, right)| self.regions.open(region, id, right));
                Ok((Reply::Regions(infos), fds.collect::<io::Result<_>>()?))
            }
            Request::Locate { name } => match self.regions.named(&name) {
                Some(region) => plain(Reply::Region(self.regions.info(region, right(region)))),
                None => Err(Refusal::Denied(format!("there is no region `{name}`"))),
            },
            Request::Label { region } => self
                .rights
                .label(region)
                .map_or(Err(Refusal::Illegal), |label| plain(Reply::Label(label))),
            Request::PeerRight { peer, region } => {
                let peer = peer
                    .map(|name| self.rights.position(&name).ok_or(Refusal::Illegal))
                    .transpose()?;
                legal(right(region) > Right::None && self.rights.are_peers(party, peer))?;
                let shared = !self.regions.is_per_instance(region);
                plain(Reply::Right(if shared {
                    self.rights.right(peer, region)
                } else {
                    Right::None
                }))
            }
            Request::Claim { region, need, want } => {
                legal(right(region) == Right::ReadWrite)?;
                plain(Reply::Claimed(self.regions.claim(region, id, need, want)?))
            }
            Request::Release { region, units } => {
                legal(
                    right(region) == Right::ReadWrite && self.regions.release(region, id, units),
                )?;
                return Ok(None);
            }
            Request::Alive { region, instance } => {
                legal(right(region) == Right::ReadWrite)?;
                // Only a writer can hold a lock, and the fate of anyone else is none of its business.
                let holder = self
                    .guests
                    .get(&instance)
                    .filter(|_| !self.regions.is_per_instance(region));
                plain(Reply::Alive(holder.is_some_and(|it| {
                    self.rights.right(it.party, region) == Right::ReadWrite
                })))
            }
            Request::Violation { address, access } => {
                self.hear_violation(id, address, access);
                return Ok(None);
            }

            Request::Callee { domain } => {
                let (callee, entries) = self
                    .rights
                    .entries(party, &domain)
                    .map_err(Refusal::Denied)?;
                plain(Reply::Callee {
                    slots: self.rights.domain(callee).instances.value,
                    entries,
                })
            }
            Request::Connect { domain, slots } => self.connect(id, party, &domain, &slots),
            Request::Overdue { instance } => {
                self.hear_overdue(id, instance);
                plain(Reply::Noted)
            }
            Request::Abandoned { instance } => {
                self.suspect(id, instance);
                return Ok(None);
            }
            Request::Serve { entries } => {
                self.begin_serving(id, party.ok_or(Refusal::Illegal)?, &entries)
            }

            Request::Authenticate {
                domain,
                entry,
                user,
                secret,
            } => self.authenticate((id, party), (domain, entry), (user, secret)),
            Request::Redeem { caller, entry } => {
                self.redeem(party.ok_or(Refusal::Illegal)?, caller, &entry)
            }
            Request::ExpectLevel { entry, level } => {
                self.expect_level(party.ok_or(Refusal::Illegal)?, &entry, &level)
            }
            Request::Identify { instance } => self.identify(id, instance),
            Request::Publish { len } => self.publish(id, len),
            Request::Renounce { calls } => self.renounce(id, &calls),
            Request::Next => Ok(self.server(id).ok_or(Refusal::Illegal)?.next_notice()),
        };
        granted.map(Some)
    }
}

//! Every request, and when it is legal.

use std::io;
use std::os::fd::OwnedFd;

use difc_guest_sys::run;
use difc_guest_sys::sys::socket::MAX_FDS;
use difc_guest_sys::wire::{self, Reply, Request, Right};

use super::control::{Answer, failed};
use super::labels::{wire_label, wire_right};
use super::{Broker, Party, Violation};

/// Why a request is not granted. Only the last is held against the guest.
pub(super) enum Refusal {
    Denied(String),
    Quota(String),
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
        Self::phrase(self.decide(id, party, request))
    }

    /// Answers a request that had to wait for the supervisor, or for an errand.
    pub(super) fn answer_late(&mut self, id: u64, granted: Granted) {
        self.conclude(id, Self::phrase(granted.map(Some)));
    }

    fn phrase(decision: Result<Answer, Refusal>) -> Option<Answer> {
        let reply = match decision {
            Ok(answer) => return Some(answer),
            Err(Refusal::Denied(reason)) => Reply::Denied(reason),
            Err(Refusal::Quota(reason)) => Reply::Run(run::Reply::Quota(reason)),
            Err(Refusal::Os(error)) => failed(&error),
            Err(Refusal::Illegal) => return None,
        };
        Some(Some((reply, Vec::new())))
    }

    fn decide(&mut self, id: u64, party: Party, request: Request) -> Result<Answer, Refusal> {
        let right = |region: usize| wire_right(self.run.held(id, region));
        let granted = match request {
            Request::Hello { version } => {
                wire::check_version(version).map_err(Refusal::Denied)?;
                plain(Reply::Welcome {
                    instance: id,
                    window: self.regions.window(),
                })
            }

            Request::Regions { from } => {
                let declared = if self.run.maps_lazily(id) {
                    0
                } else {
                    self.regions.len()
                };
                let rights = (from..declared).map(|it| (it, wire_right(self.run.right(id, it))));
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
                    .map(|&(region, right)| self.map(id, region, right));
                Ok((Reply::Regions(infos), fds.collect::<io::Result<_>>()?))
            }
            Request::Locate { name } => self.locate(id, &name),
            Request::Label { region } => {
                let made = || {
                    self.run
                        .region_labels(region)
                        .filter(|_| right(region) > Right::None)
                };
                let label = self
                    .rights
                    .label(region)
                    .or_else(|| Some(wire_label(&made()?)));
                plain(Reply::Label(label.ok_or(Refusal::Illegal)?))
            }
            Request::PeerRight { peer, region } => {
                legal(right(region) > Right::None)?;
                plain(Reply::Right(if self.regions.is_per_instance(region) {
                    Right::None
                } else {
                    wire_right(self.run.held_by_peer(id, peer, region))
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
                let writes = wire_right(self.run.held(instance, region)) == Right::ReadWrite;
                plain(Reply::Alive(
                    writes && !self.regions.is_per_instance(region),
                ))
            }
            Request::Violation { address, access } => {
                self.hear_violation(id, address, access);
                return Ok(None);
            }

            Request::TileViolation {
                tile,
                offset,
                access,
            } => {
                let region = String::from_utf8_lossy(&tile)
                    .trim_end_matches('\0')
                    .to_owned();
                self.pass_on(
                    id,
                    Violation {
                        region,
                        is_tile: true,
                        offset,
                        access,
                    },
                );
                return Ok(None);
            }

            Request::Restore => {
                let domain = party.ok_or(Refusal::Illegal)?;
                self.restore_itself(id, domain).map_err(Refusal::Denied)?;
                plain(Reply::Noted)
            }
            Request::Finish { instance } => {
                self.finish(id, party, Some(instance));
                return Ok(None);
            }
            Request::Pass { instance } => self.pass(id, instance),
            Request::Take { caller } => self.take(id, caller),

            Request::Callee { domain } => {
                let (callee, entries) = self
                    .rights
                    .entries(party, &domain)
                    .map_err(Refusal::Denied)?;
                if self.is_on_demand(callee) {
                    let why =
                        format!("`{domain}` starts on demand: spawn an instance, and call that");
                    return Err(Refusal::Denied(why));
                }
                plain(Reply::Callee {
                    slots: self.rights.domain(callee).instances.value,
                    entries,
                    recycle: self.recycle(callee),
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
                self.redeem((id, party.ok_or(Refusal::Illegal)?), caller, &entry)
            }
            Request::ExpectLevel { entry, level } => {
                self.expect_level(party.ok_or(Refusal::Illegal)?, &entry, &level)
            }
            Request::Identify { instance } => self.identify(id, instance),
            Request::Publish { len } => self.publish(id, len),
            Request::Renounce { calls } => self.renounce(id, &calls),
            Request::Run(request) => return self.decide_run(id, party, request).transpose(),
            Request::Next => self.next_notice(id),
            Request::AtWork { instance } => plain(Reply::Alive(
                self.guests.contains_key(&instance) || self.departed.contains(instance),
            )),
        };
        granted.map(Some)
    }
}

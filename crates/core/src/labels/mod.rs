//! Who has which labels, and what all four models together say to one access.

mod names;
mod parties;
mod regions;
mod relations;
mod rules;

pub use names::{Labels, MINTED, Member, NameTable, Vocabulary, minted_name};
pub use parties::{Gate, Object, Parties, Peer, Requests, Site, Subject};
pub use regions::{Audiences, Seat};
pub use rules::{Direction, Mode, Party, Reason};

//! One question for the model, and what difc-core answers to it.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::encode::Encode;

#[derive(Default)]
pub struct Case {
    /// In the order in which `Oracle/Main.lean` reads it.
    pub question: String,
    /// Worded as in `Oracle/Facts.lean`.
    pub facts: BTreeSet<String>,
    /// Each kind of verdict that it asks for, with how that came out.
    pub outcomes: Vec<(&'static str, bool)>,
}

impl Case {
    pub fn ask(&mut self, part: impl Encode) {
        part.encode(&mut self.question);
    }

    pub fn state(&mut self, fact: impl Display) {
        self.facts.insert(fact.to_string());
    }

    /// States `fact` if it `holds`, and counts the outcome under `kind`.
    pub fn verdict(&mut self, kind: &'static str, fact: impl Display, holds: bool) {
        self.outcomes.push((kind, holds));
        if holds {
            self.state(fact);
        }
    }
}

//! The rules, against their laws and against a second implementation.

mod categories;
mod compartments;
mod labels;
mod levels;
mod naive;
mod noninterference;
mod tags;

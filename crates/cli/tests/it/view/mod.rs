//! The private view.

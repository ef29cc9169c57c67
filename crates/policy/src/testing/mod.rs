//! Strategies for [`proptest`], and a simulator that looks for leaks in a policy.

mod labels;

pub use labels::{
    capability, category, category_label, category_principal, endpoint, order, tag, tag_label,
    tag_principal,
};

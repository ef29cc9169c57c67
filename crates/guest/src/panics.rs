//! Tells the monitor what a domain panicked with, for its caller's error.

use std::sync::Once;

use difc_guest_sys::template::TEMPLATE_VAR;
use difc_guest_sys::wire::{MAX_PANIC, Request};

use crate::session::Session;

/// Adds a panic hook before the one that is installed.
pub(crate) fn report_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // In a template, to begin the session would take the checkpoint.
            let begin = || {
                std::env::var_os(TEMPLATE_VAR)
                    .is_none()
                    .then(Session::of_guest)?
                    .ok()
            };
            if let Some(session) = Session::attached().or_else(begin) {
                let mut message = panic.to_string().replacen('\n', " ", 1);
                message.truncate(
                    (0..=MAX_PANIC.min(message.len()))
                        .rfind(|end| message.is_char_boundary(*end))
                        .unwrap_or(0),
                );
                session
                    .regions
                    .control
                    .tell_now(&Request::Panicked { message }, &mut [0; MAX_PANIC + 16]);
            }
            previous(panic);
        }));
    });
}

//! What decides whether a caller may enter above its level: PAM, a program, or the host.

mod pam;
mod program;

use std::ffi::CString;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use std::sync::Arc;

use difc_broker::{AuthRequest, Authenticators};
use difc_policy::{Analysis, Auth, Diagnostic, Spanned};

use self::program::Program;
use crate::resolve::Resolution;
use crate::sys::pam::Pam;

/// The host's function.
#[derive(Clone)]
pub(crate) struct Callback(pub Arc<dyn Fn(&AuthRequest) -> bool + Send + Sync>);

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

#[derive(Debug)]
pub(crate) enum Authenticator {
    Host(Callback),
    Pam(&'static Pam, CString),
    Program(Program),
}

impl difc_broker::Authenticator for Authenticator {
    fn decide(&self, request: &AuthRequest) -> Result<String, String> {
        match self {
            Self::Host(Callback(callback)) => {
                match catch_unwind(AssertUnwindSafe(|| callback(request))) {
                    Ok(true) => Ok(request.user.clone()),
                    Ok(false) => Err("the host said no".into()),
                    Err(_) => Err("the host's function panicked".into()),
                }
            }
            Self::Pam(pam, service) => {
                let (user, secret) = (request.user.as_bytes(), request.secret.as_slice());
                match (CString::new(user), CString::new(secret)) {
                    (Ok(user), Ok(secret)) => pam.check(service, &user, &secret),
                    _ => Err("PAM takes no NUL in a secret".into()),
                }
            }
            Self::Program(program) => program.decide(request).map(|()| request.user.clone()),
        }
    }
}

/// Each `auth` of a policy, with the positions of its domain and entry.
fn stated(analysis: &Analysis) -> impl Iterator<Item = ((usize, usize), &Spanned<Auth>)> {
    let domains = analysis.policy().domains.iter().enumerate();
    domains.flat_map(|(position, domain)| {
        let entries = domain.entries.iter().enumerate();
        entries.filter_map(move |(index, entry)| Some(((position, index), entry.auth.as_ref()?)))
    })
}

/// What is wrong with the policy's authenticating programs on this machine.
pub(crate) fn problems(analysis: &Analysis, resolution: &Resolution) -> Vec<Diagnostic> {
    let problem = |(_, auth): (_, &Spanned<Auth>)| match &auth.value {
        Auth::Program(words) => Program::new(words, analysis.policy(), resolution).err(),
        Auth::Pam(_) => pam::guard(auth.span, analysis.policy(), resolution).err(),
        _ => None,
    };
    stated(analysis).filter_map(problem).collect()
}

pub(crate) fn prepare(
    analysis: &Analysis,
    resolution: &Resolution,
    host: Option<&Callback>,
) -> Result<Authenticators, Diagnostic> {
    let prepare = |auth: &Spanned<Auth>| {
        let refuse = |why: &str| Diagnostic::error(why).at(auth.span, "");
        match &auth.value {
            Auth::Host => host.cloned().map(Authenticator::Host).ok_or_else(|| {
                refuse("no function has been given to decide this").help(
                    "the program that launches the policy has to call `Application::with_auth`",
                )
            }),
            Auth::Pam(service) => {
                let pam = pam::find(service).map_err(|problem| problem.at(auth.span, ""))?;
                let service = CString::new(service.as_str())
                    .map_err(|_| refuse("this cannot name a service"))?;
                Ok(Authenticator::Pam(pam, service))
            }
            Auth::Program(words) => {
                Program::new(words, analysis.policy(), resolution).map(Authenticator::Program)
            }
            _ => Err(refuse("this version of difc cannot enforce this `auth`")),
        }
    };
    stated(analysis)
        .map(|(place, auth)| Ok((place, Arc::new(prepare(auth)?) as _)))
        .collect()
}

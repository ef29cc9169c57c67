//! The plan of one instance of a domain with `params`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_policy::{Diagnostic, Domain, Issuer, Params, PathGrant, Policy};
use nix::errno::Errno;

use crate::error::{Error, ErrorKind};
use crate::plan::Plan;
use crate::resolve::{Place, Program, Resolution};
use crate::signing::{Attester, Room};

/// What a plan still lacks until its parameters have values.
#[derive(Clone, Debug)]
pub(crate) struct Tenancy {
    read: Vec<Pending>,
    write: Vec<Pending>,
    cwd: Option<Pending>,
    plug_in: Option<Arc<PlugIn>>,
    /// The environment variables that the policy sets. Those from the launcher are left alone.
    env: Vec<OsString>,
}

/// A program that a parameter chooses, and what it is checked against.
#[derive(Debug)]
struct PlugIn {
    program: Pending,
    report: Option<Pending>,
    domain: Domain,
    issuers: Vec<Issuer>,
}

/// A path with a parameter in it.
#[derive(Clone, Debug)]
struct Pending {
    /// The folder before the parameter, which was checked and is held open.
    folder: Arc<Place>,
    rest: PathBuf,
    optional: bool,
    create: bool,
}

impl Tenancy {
    /// `None` if a folder has not been opened.
    pub(crate) fn new(domain: &Domain, policy: &Policy, resolution: &Resolution) -> Option<Self> {
        let pending = |grants: &[PathGrant]| {
            let split = grants
                .iter()
                .filter_map(|it| Some((it, domain.split_at_param(&it.path)?)));
            let each = split.map(|(grant, (folder, rest))| {
                Some(Pending {
                    folder: Arc::clone(resolution.places.get(folder)?),
                    rest: rest.into(),
                    optional: grant.optional,
                    create: grant.create,
                })
            });
            each.collect::<Option<Vec<Pending>>>()
        };
        let one = |path: Option<&Path>| Some(pending(path.map(PathGrant::new).as_slice())?.pop());
        let plug_in = match domain.chosen_program() {
            None => None,
            Some(program) => Some(Arc::new(PlugIn {
                program: one(Some(program.as_ref()))??,
                report: one(domain.report.as_ref().map(|it| it.as_path()))?,
                domain: domain.clone(),
                issuers: policy.issuers.clone(),
            })),
        };
        Some(Self {
            read: pending(&domain.read)?,
            write: pending(&domain.write)?,
            cwd: one(domain.cwd.as_ref().map(|it| it.as_path()))?,
            plug_in,
            env: domain
                .env
                .iter()
                .map(|(name, _)| name.value.clone())
                .collect(),
        })
    }
}

impl Pending {
    /// A link would lead to what the analysis takes for another tenant's, so none is followed.
    fn open(&self, params: &Params) -> Result<Option<Arc<Place>>, Error> {
        let rest = params.apply(&self.rest);
        let path = || self.folder.real.join(&rest);
        match self.folder.reach(Path::new(&rest), self.create) {
            Ok(place) => Ok(Some(Arc::new(place))),
            Err(Errno::ENOENT) if self.optional => Ok(None),
            Err(Errno::ELOOP) => {
                let error = format!("`{}` leads through a symbolic link", path().display());
                let help = "a tenant's files have to lie where their labels say";
                Err(Error::new(
                    ErrorKind::Denied,
                    Diagnostic::error(error).help(help),
                ))
            }
            Err(errno) => Err(Error::cannot(format!("open `{}`", path().display()), errno)),
        }
    }
}

impl PlugIn {
    /// The domain's grants cover the program, so nothing is added to them.
    fn load(&self, params: &Params, plan: &mut Plan, room: Option<Arc<Room>>) -> Result<(), Error> {
        let program = self.program.open(params)?.ok_or_else(Error::ended)?;
        let path = program.real.clone();
        plan.program = Arc::new(Program {
            path,
            ..Program::default()
        });
        if self.domain.is_measured() {
            let report = self
                .report
                .as_ref()
                .map(|it| it.open(params))
                .transpose()?
                .flatten();
            let full = || Error::new(ErrorKind::Limit, Diagnostic::error("no room for the copy"));
            let share = room.map(|room| room.take(&program).ok_or_else(full));
            let share = share.transpose()?;
            let checked =
                Attester::new(&self.issuers).check(&self.domain, &program, report.as_deref());
            let refuse = |problem| Error::new(ErrorKind::Denied, problem);
            let mut attestation = checked.map_err(refuse)?;
            attestation.share = share;
            plan.attestation = Some(Arc::new(attestation));
        }
        Ok(())
    }
}

impl Plan {
    /// This plan with its parameters filled in and their paths opened, if it has any. A guest can
    /// make that slow. [`ErrorKind::Limit`] means that a plug-in does not fit the `room`.
    pub(crate) fn for_params(
        &self,
        params: &Params,
        room: Option<Arc<Room>>,
    ) -> Result<Option<Self>, Error> {
        let Some(tenancy) = &self.tenancy else {
            return Ok(None);
        };
        if *params == Params::default() {
            let error = format!("`{}` cannot start without its parameters", self.name.value);
            return Err(Error::new(ErrorKind::Denied, Diagnostic::error(error)));
        }
        let mut plan = Self {
            tenancy: None,
            ..self.clone()
        };
        // What is created comes first, since the rest may lie on the way to it.
        for creating in [true, false] {
            for (all, places) in [
                (&tenancy.write, &mut plan.write),
                (&tenancy.read, &mut plan.read),
            ] {
                for pending in all.iter().filter(|it| it.create == creating) {
                    places.extend(pending.open(params)?);
                }
            }
        }
        if let Some(plug_in) = &tenancy.plug_in {
            plug_in.load(params, &mut plan, room)?;
        }
        if let Some(cwd) = &tenancy.cwd {
            plan.cwd = cwd.open(params)?.unwrap_or(plan.cwd);
        }
        let set = plan
            .env
            .iter_mut()
            .filter(|(name, _)| tenancy.env.contains(name));
        for text in set.map(|(_, value)| value).chain(&mut plan.args) {
            *text = params.apply(&text);
        }
        Ok(Some(plan))
    }
}

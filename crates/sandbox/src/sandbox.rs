//! One domain of a verified `Spec`, with its grants bound to open files.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::Verified;
use difc_core::labels::Mode;
use difc_core::net::Address;
use difc_core::paths::{ParamPath, Params};
use difc_core::spec::{Domain, Files, Opened, Own, Resource};
use nix::errno::Errno;

use crate::confine::filter::{Filter, InView};
use crate::error::{Error, ErrorKind};
use crate::files::{FileTree, PathFd};
use crate::net::Network;
use crate::observe::Watch;

/// What the domains of one `Spec` are bound to.
#[derive(Debug)]
pub struct Bindings {
    spec: Verified,
    /// By real path, which is how the `Spec` names them.
    files: HashMap<PathBuf, Arc<PathFd>>,
    pub(crate) system: Arc<[FileTree]>,
    /// The launcher's variables.
    env: Arc<BTreeMap<OsString, OsString>>,
    pub(crate) forbids_fifos: bool,
}

impl Bindings {
    /// `files` are those that were opened to make the `Spec`. One that it does not name gives nothing.
    pub fn new(spec: &Verified, files: impl IntoIterator<Item = Arc<PathFd>>) -> Self {
        let mut files = HashMap::from_iter(files.into_iter().map(|file| (file.real.clone(), file)));
        for resource in spec.domains.iter().flat_map(Domain::resources) {
            if let Resource::Device(path) = resource
                && !files.contains_key(path)
            {
                files.extend(PathFd::open(path).map(|device| (path.clone(), Arc::new(device))));
            }
        }
        let system = spec
            .system
            .iter()
            .filter_map(|tree| Some(FileTree::new(files.get(&tree.root)?, tree)));
        Self {
            spec: spec.clone(),
            system: system.collect(),
            files,
            env: Arc::new(std::env::vars_os().collect()),
            forbids_fifos: spec.forbids_fifos(),
        }
    }

    /// The same run, under a `Spec` that was verified again because files had been replaced.
    pub fn renewed(&self, spec: &Verified, files: impl IntoIterator<Item = Arc<PathFd>>) -> Self {
        Self {
            env: Arc::clone(&self.env),
            ..Self::new(spec, files)
        }
    }

    pub fn spec(&self) -> &Verified {
        &self.spec
    }

    pub fn file(&self, real: &Path) -> Option<&Arc<PathFd>> {
        self.files.get(real)
    }

    fn required(&self, real: &Path) -> Result<&Arc<PathFd>, Error> {
        self.file(real)
            .ok_or_else(|| Error::cannot(format!("open `{}`", real.display()), Errno::ENOENT))
    }

    /// Opens a path for one instance, or gives `None` if it is missing and `optional`.
    ///
    /// # Errors
    /// If it leads through a symbolic link, since that could lead to another tenant's files.
    pub fn open_for_tenant(
        &self,
        path: &ParamPath,
        params: &Params,
        optional: bool,
    ) -> Result<Option<Arc<PathFd>>, Error> {
        let rest = PathBuf::from(params.apply(&path.rest));
        let shown = path.folder.join(&rest);
        match self.required(&path.folder)?.reach(&rest, path.create) {
            Ok(file) => Ok(Some(Arc::new(file))),
            Err(Errno::ENOENT) if optional => Ok(None),
            Err(Errno::ELOOP) => {
                let message = format!("`{}` leads through a symbolic link", shown.display());
                Err(Error::new(ErrorKind::Denied, message)
                    .help("a tenant's files have to lie where their labels say"))
            }
            Err(errno) => Err(Error::cannot(format!("open `{}`", shown.display()), errno)),
        }
    }
}

/// Where a running instance gets the system set that a new one would have.
pub trait Latest: std::fmt::Debug + Send + Sync {
    fn bindings(&self) -> Arc<Bindings>;
}

/// All that is needed to start instances of one domain.
#[derive(Clone, Debug)]
pub struct Sandbox {
    bindings: Arc<Bindings>,
    index: usize,
    pub(crate) params: Params,
    pub(crate) cwd: Option<Arc<PathFd>>,
    /// The files that were opened for this tenant alone.
    pub(crate) tenant_roots: Vec<Arc<PathFd>>,
    pub(crate) readable: Vec<FileTree>,
    pub(crate) writable: Vec<FileTree>,
    pub(crate) system: Option<Arc<[FileTree]>>,
    pub(crate) devices: Vec<Arc<PathFd>>,
    pub(crate) own_proc: bool,
    pub(crate) scratch: bool,
    pub(crate) network: Arc<Network>,
    /// The part of the filter that the `Spec` decides alone.
    pub(crate) filter: Filter,
    pub(crate) watch: Watch,
}

impl Sandbox {
    /// # Errors
    /// If a file that the domain needs was not opened, or it names an unknown system call.
    pub fn new(bindings: &Arc<Bindings>, index: usize) -> Result<Self, Error> {
        let domain = &bindings.spec.domains[index];
        let mut this = Self {
            bindings: Arc::clone(bindings),
            index,
            params: Params::default(),
            cwd: bindings.file(&domain.command.cwd).cloned(),
            tenant_roots: Vec::new(),
            readable: Vec::new(),
            writable: Vec::new(),
            system: None,
            devices: Vec::new(),
            own_proc: false,
            scratch: false,
            network: Arc::default(),
            filter: Filter::new(&domain.syscalls)?,
            watch: Watch::Needed,
        };
        let (mut network, mut view) = (Network::default(), InView::default());
        for resource in domain.resources() {
            match resource {
                // The broker hands these over.
                Resource::Files(files) if !files.passed_to.is_empty() => {}
                Resource::Files(files) => {
                    match (&files.opened, bindings.required(&files.tree.root)) {
                        (Opened::ForTenant(_) | Opened::OnRequest, _) => {}
                        (Opened::AtLaunch, Err(_)) if files.optional => {}
                        (Opened::AtLaunch, root) => this.add(files, root?),
                    }
                }
                Resource::System => this.system = Some(Arc::clone(&bindings.system)),
                Resource::Device(path) => this.devices.extend(bindings.file(path).cloned()),
                Resource::OwnProc => this.own_proc = true,
                Resource::Scratch => this.scratch = true,
                Resource::Own(Own::Ipc) => view.own_ipc = true,
                Resource::Own(Own::Loopback) => view.own_loopback = true,
                // `view::Contents` mounts these.
                Resource::Own(Own::Folder(_) | Own::Proc | Own::Terminals) => {}
                Resource::Terminal => this.filter.terminal_control = true,
                Resource::Connect(Address::Endpoint(names)) if names.is_wildcard_name() => {
                    network.by_gateway.push(names.clone())
                }
                Resource::Connect(address) => network.connect.add(address),
                Resource::Http(rule) => network.by_gateway.push(rule.endpoint.clone()),
                Resource::Listen(address) => network.listen.add(address),
                Resource::NameServers { udp } => {
                    // In a view, the monitor passes the questions on.
                    (network.name_servers, this.filter.udp) = (true, *udp && domain.view.is_none())
                }
                Resource::EphemeralPort => network.ephemeral_port = true,
                Resource::Hosts => network.hosts = true,
                Resource::Interfaces => network.interfaces = true,
                Resource::OwnSockets => this.filter.unix = true,
                Resource::NotifySocket => this.filter.notifies = true,
                // A launch brings these, and `spawn` refuses any that is not granted.
                Resource::Certificates
                | Resource::Descriptor(..)
                | Resource::ControlSocket { .. } => {}
                // The broker hands these over.
                Resource::Report(_) | Resource::Accept(_) => {}
            }
        }
        this.filter.view = domain.view.as_ref().map(|_| view);
        this.network = Arc::new(network.fenced_from(|| bindings.spec.fenced_endpoints(index)));
        Ok(this)
    }

    /// The same domain, on [renewed](Bindings::renewed) bindings.
    ///
    /// # Errors
    /// If a file that the domain needs was not opened.
    pub fn rebound(&self, bindings: &Arc<Bindings>) -> Result<Self, Error> {
        Ok(Self {
            network: Arc::clone(&self.network),
            watch: self.watch,
            ..Self::new(bindings, self.index)?
        })
    }

    fn add(&mut self, files: &Files, root: &Arc<PathFd>) {
        let list = match files.mode {
            _ if !files.passed_to.is_empty() => return,
            Mode::Read | Mode::Load => &mut self.readable,
            Mode::Both => &mut self.writable,
            // Writing a folder cannot be had without reading it.
            Mode::Send => return,
        };
        list.push(FileTree::new(root, &files.tree));
    }

    /// This, with the paths of one tenant opened. A guest can make that slow.
    ///
    /// # Errors
    /// If one of them cannot be opened.
    pub fn for_tenant(&self, params: &Params) -> Result<Self, Error> {
        let (mut this, bindings) = (
            Self {
                params: params.clone(),
                ..self.clone()
            },
            &self.bindings,
        );
        let mut grants = Vec::from_iter(self.domain().files().filter_map(
            |files| match &files.opened {
                Opened::ForTenant(path) => Some((files, path)),
                _ => None,
            },
        ));
        // What is created comes first, since the rest may lie on the way to it.
        grants.sort_by_key(|(_, path)| !path.create);
        for (files, path) in grants {
            let Some(root) = bindings.open_for_tenant(path, params, files.optional)? else {
                continue;
            };
            if bindings.spec.folders.fold(&root.real) != files.tree.root {
                return Err(Error::new(
                    ErrorKind::Denied,
                    format!("`{}` is not what was verified", root.real.display()),
                ));
            }
            this.add(files, &root);
            this.tenant_roots.push(root);
        }
        if let Some(path) = &self.domain().command.tenant_cwd {
            this.cwd = bindings.open_for_tenant(path, params, false)?;
        }
        Ok(this)
    }

    pub fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    pub fn domain(&self) -> &Domain {
        &self.bindings.spec.domains[self.index]
    }

    pub(crate) fn launchers_env(&self) -> &BTreeMap<OsString, OsString> {
        &self.bindings.env
    }

    pub fn watch(&self) -> Watch {
        self.watch
    }

    /// Has more of what its instances do reported. They can reach no more than before, though under a
    /// trace they can make TCP sockets that lead nowhere.
    pub fn observe(&mut self, watch: Watch) {
        self.watch = watch.min(Watch::Denials);
    }

    /// **Takes away the confinement** of its files and its network, and reports what would have been
    /// denied. Nothing that was proved of the `Spec` holds for such an instance.
    pub fn unconfine_to_learn(&mut self) {
        self.watch = Watch::Learning;
        (self.filter.udp, self.filter.unix) = (true, true);
    }
}

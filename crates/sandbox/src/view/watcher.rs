//! One thread that tells all the views of a monitor when a file that they follow is replaced.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::live::View;
use crate::background;

/// A view with no covers is watched only from this age, since closing an inotify descriptor takes
/// longer than a short command does.
const YOUNG: Duration = Duration::from_millis(100);
/// How often it looks by itself while the user has no inotify watch to spare.
const UNWATCHED: Duration = Duration::from_millis(100);

/// The thread starts with the first view, and ends when this is dropped.
#[derive(Debug, Default)]
pub struct Watcher(Option<(mpsc::Sender<Weak<View>>, Arc<EventFd>)>);

impl Watcher {
    pub(crate) fn add(&mut self, view: &Arc<View>) -> std::io::Result<()> {
        if self.0.is_none() {
            let (bell, (sender, receiver)) = (
                Arc::new(EventFd::from_flags(
                    EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
                )?),
                mpsc::channel(),
            );
            let rung = Arc::clone(&bell);
            background::spawn("difc-views", Some(256 << 10), move || {
                State::default().run(&receiver, &rung)
            })?;
            self.0 = Some((sender, bell));
        }
        let sent = self
            .0
            .as_ref()
            .filter(|(sender, _)| sender.send(Arc::downgrade(view)).is_ok());
        Ok(sent
            .ok_or(std::io::ErrorKind::BrokenPipe)?
            .1
            .write(1)
            .map(drop)?)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((sender, bell)) = self.0.take() {
            drop(sender);
            let _ = bell.write(1);
        }
    }
}

#[derive(Default)]
struct State {
    inotify: Option<OwnedFd>,
    /// By watch and by name.
    views: HashMap<i32, HashMap<OsString, Vec<Weak<View>>>>,
    /// Those that are not watched yet, each with when to try.
    due: Vec<(Instant, Weak<View>)>,
}

impl State {
    fn run(mut self, new: &mpsc::Receiver<Weak<View>>, bell: &EventFd) {
        loop {
            let _ = bell.read();
            loop {
                match new.try_recv() {
                    Ok(view) => {
                        let is_urgent = view.upgrade().is_some_and(|view| view.has_covers());
                        self.due.push((
                            Instant::now() + if is_urgent { Duration::ZERO } else { YOUNG },
                            view,
                        ));
                    }
                    Err(mpsc::TryRecvError::Empty) => break,
                    Err(mpsc::TryRecvError::Disconnected) => return,
                }
            }
            let (mut stale, now) = (self.changed(), Instant::now());
            stale.extend(
                self.due
                    .extract_if(.., |(when, _)| *when <= now)
                    .map(|(_, view)| view),
            );
            stale.sort_by_key(Weak::as_ptr);
            stale.dedup_by_key(|view| view.as_ptr());
            for view in stale.iter().filter_map(Weak::upgrade) {
                // Watching comes first, so that no change is missed. A folder may be new as well.
                if self.watch(&view).is_err() {
                    self.due.push((now + UNWATCHED, Arc::downgrade(&view)));
                }
                view.refresh();
            }
            if !stale.is_empty() {
                self.forget_the_ended();
            }
            let next = self
                .due
                .iter()
                .map(|(when, _)| when.duration_since(now) + Duration::from_millis(1))
                .min();
            let fds = self.inotify.iter().map(AsFd::as_fd).chain([bell.as_fd()]);
            let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
            let _ = poll(
                &mut fds,
                next.and_then(|next| next.try_into().ok())
                    .unwrap_or(PollTimeout::NONE),
            );
        }
    }

    fn watch(&mut self, view: &Arc<View>) -> rustix::io::Result<()> {
        let inotify = match &self.inotify {
            Some(inotify) => inotify,
            None => self
                .inotify
                .insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
        };
        let (weak, paths, mut result) = (Arc::downgrade(view), view.followed_paths(), Ok(()));
        for (folder, name) in paths
            .iter()
            .filter_map(|path| path.parent().zip(path.file_name()))
        {
            match inotify::add_watch(
                inotify,
                folder,
                WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE,
            ) {
                Ok(watch) => {
                    let views = self
                        .views
                        .entry(watch)
                        .or_default()
                        .entry(name.into())
                        .or_default();
                    views.extend(
                        views
                            .iter()
                            .all(|other| !other.ptr_eq(&weak))
                            .then(|| weak.clone()),
                    );
                }
                Err(errno) => result = Err(errno),
            }
        }
        result
    }

    /// The views that the waiting events are about.
    fn changed(&self) -> Vec<Weak<View>> {
        let (mut buffer, mut changed) = ([MaybeUninit::uninit(); 8 << 10], Vec::new());
        let Some(mut events) = self
            .inotify
            .as_ref()
            .map(|inotify| inotify::Reader::new(inotify, &mut buffer))
        else {
            return changed;
        };
        // Bounded, since an instance can make events for as long as it likes.
        for _ in 0..1024 {
            let Ok(event) = events.next() else { break };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                changed.extend(
                    self.views
                        .values()
                        .flat_map(HashMap::values)
                        .flatten()
                        .cloned(),
                );
            }
            let name = event
                .file_name()
                .map(|name| OsStr::from_bytes(name.to_bytes()));
            changed.extend(
                name.and_then(|name| self.views.get(&event.wd())?.get(name))
                    .into_iter()
                    .flatten()
                    .cloned(),
            );
        }
        changed
    }

    fn forget_the_ended(&mut self) {
        self.views.retain(|watch, names| {
            names.retain(|_, views| {
                views.retain(|view| view.strong_count() > 0);
                !views.is_empty()
            });
            if let (Some(inotify), true) = (&self.inotify, names.is_empty()) {
                let _ = inotify::remove_watch(inotify, *watch);
            }
            !names.is_empty()
        });
    }
}

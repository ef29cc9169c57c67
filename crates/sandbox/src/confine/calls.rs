//! System calls and their sub-commands, sorted by what they can reach.

use syscalls::Sysno;

/// A list of calls, followed by those that only x86-64 or only AArch64 has under that name.
macro_rules! calls {
    ($($all:ident)* $(; x86_64: $($x86:ident)*)? $(; aarch64: $($arm:ident)*)?) => {
        &[
            $(Sysno::$all,)*
            $($(#[cfg(target_arch = "x86_64")] Sysno::$x86,)*)?
            $($(#[cfg(target_arch = "aarch64")] Sysno::$arm,)*)?
        ]
    };
}

/// Allowed in every domain: they reach only the caller, the descriptors that it holds, or objects
/// on which Landlock rules.
pub const COMPUTE: &[Sysno] = calls! {
    // Memory. Not `mbind`: through a read-only mapping it stores a policy on each page of a shared
    // file, which the file's other holders can read.
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall
    mseal membarrier memfd_create memfd_secret map_shadow_stack pkey_alloc pkey_free pkey_mprotect
    get_mempolicy set_mempolicy
    // Threads.
    futex futex_waitv futex_wait futex_wake futex_requeue set_robust_list set_tid_address rseq
    sched_yield sched_get_priority_max sched_get_priority_min getcpu exit exit_group
    // Signals. Landlock keeps them inside the instance.
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd4 kill tkill tgkill restart_syscall
    // Time.
    clock_gettime clock_getres clock_nanosleep gettimeofday nanosleep getitimer setitimer times
    timer_create timer_delete timer_gettime timer_settime timer_getoverrun
    timerfd_create timerfd_gettime timerfd_settime
    // Facts about itself and the machine, and further restrictions on itself.
    getpid gettid getppid getuid geteuid getresuid getgid getegid getresgid getgroups getpgid getsid
    getrlimit setrlimit getrusage capget prctl uname sysinfo getrandom getcwd
    landlock_create_ruleset landlock_add_rule landlock_restrict_self
    // Descriptors that it holds.
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek ftruncate
    fallocate fadvise64 fsync fdatasync fstat fstatfs sendfile splice tee copy_file_range
    close close_range dup dup3 pipe2 eventfd2 ppoll pselect6
    epoll_create1 epoll_ctl epoll_pwait epoll_pwait2
    recvfrom recvmsg recvmmsg shutdown getsockname getpeername getsockopt setsockopt
    // What starting a program takes. Landlock decides which files.
    execve openat statx statfs faccessat faccessat2 readlinkat;
    x86_64: arch_prctl uretprobe alarm pause time signalfd getpgrp dup2 pipe eventfd poll select
        epoll_create epoll_wait open stat lstat newfstatat access readlink;
    aarch64: fstatat
};

/// Allowed unless the base is `compute`. Landlock rules on those that name a file, port or process.
pub const GENERAL: &[Sysno] = calls! {
    // Files.
    getdents64 chdir fchdir umask mkdirat mknodat linkat symlinkat renameat renameat2
    unlinkat truncate flock sync syncfs sync_file_range readahead vmsplice
    inotify_init1 inotify_rm_watch io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents
    // Processes. With no capabilities, the calls that set ids can only confirm them.
    execveat wait4 waitid setsid pidfd_open pidfd_send_signal personality capset
    setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid setgroups
    // Sockets that the filter let it create.
    bind connect accept accept4;
    x86_64: creat getdents mkdir rmdir mknod link symlink rename unlink inotify_init fork vfork
};

/// Those that send a signal to a process of the caller's choice.
pub const SIGNALLING: &[Sysno] = calls! {
    kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal
};

/// Besides `clone`, these start a process.
pub const FORKS: &[Sysno] = calls! { ; x86_64: fork vfork };

/// Rarely needed, and so denied, but harmless to the promises: `allow` may name them. Landlock
/// keeps those that inspect a process inside the instance.
pub const OPTIONAL: &[Sysno] = calls! {
    ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp get_robust_list
    move_pages migrate_pages remap_file_pages cachestat name_to_handle_at adjtimex clock_adjtime
    lsm_get_self_attr lsm_list_modules;
    x86_64: modify_ldt get_thread_area set_thread_area
};

/// System V and POSIX IPC, which a view's namespace keeps to the instance, and tracing, which Landlock does.
pub const OWN_IPC: &[Sysno] = calls! {
    shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
    mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
    ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp get_robust_list
};

/// Calls that ask about a path. In a view they fail where nothing is granted.
pub const ASKING: &[Sysno] = calls! {
    statx faccessat faccessat2 chdir; x86_64: stat lstat newfstatat access; aarch64: fstatat
};

/// Those that set a mode, each with its position.
pub const SETTING_A_MODE: &[(Sysno, usize)] = &[
    (Sysno::fchmod, 1),
    (Sysno::fchmodat, 2),
    (Sysno::fchmodat2, 2),
    #[cfg(target_arch = "x86_64")]
    (Sysno::chmod, 1),
];

/// Landlock does not see these, so the monitor performs them, inside write grants only.
pub const METADATA: &[Sysno] = calls! {
    fchmod fchmodat fchmodat2 fchown fchownat utimensat;
    x86_64: chmod chown lchown utime utimes futimesat
};

/// Nor these, on extended attributes and ACLs, which follow the grant's reading and writing.
pub const ATTRIBUTES: &[Sysno] = calls! {
    getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr
    listxattr llistxattr flistxattr removexattr lremovexattr fremovexattr
};

/// These reach any process of the user, named by their first argument; 0 is the caller.
pub const ON_A_THREAD: &[Sysno] = calls! {
    prlimit64 sched_getaffinity sched_setaffinity sched_getattr sched_setattr sched_getparam
    sched_setparam sched_getscheduler sched_setscheduler sched_rr_get_interval
};

/// The same, with the kind of target first. Each comes with the kind that means one thread.
pub const ON_A_TARGET: &[(Sysno, i32)] = &[
    (Sysno::getpriority, 0),
    (Sysno::setpriority, 0),
    (Sysno::ioprio_get, 1),
    (Sysno::ioprio_set, 1),
];

/// Their arguments are out of a filter's sight, or they act behind its back. Programs fall back
/// to older calls only if these seem not to exist.
pub const ABSENT: &[Sysno] = calls! {
    clone3 openat2 io_uring_setup io_uring_enter io_uring_register file_getattr file_setattr
    statmount listmount open_tree open_tree_attr
    getxattrat setxattrat listxattrat removexattrat
};

/// Calls that open or create a file, with the positions of their flags, if any, and of the mode.
pub const OPENING: &[(Sysno, Option<usize>, usize)] = &[
    (Sysno::openat, Some(2), 3),
    (Sysno::mknodat, None, 2),
    #[cfg(target_arch = "x86_64")]
    (Sysno::open, Some(1), 2),
    #[cfg(target_arch = "x86_64")]
    (Sysno::creat, None, 1),
    #[cfg(target_arch = "x86_64")]
    (Sysno::mknod, None, 1),
];

/// Besides those that open a file, the calls on whose paths Landlock rules.
pub const ON_A_PATH: &[Sysno] = calls! {
    execve execveat truncate mkdirat symlinkat unlinkat linkat renameat renameat2;
    x86_64: mkdir symlink unlink rmdir link rename
};

/// Left out: leases, which stall whoever else opens a file; write hints, which are stored in a file
/// that is open only for reading; F_NOTIFY, which tells when others read; and F_SETOWN_EX, which can
/// name a process group where a filter cannot see.
pub const FCNTL: &[i32] = &[
    libc::F_DUPFD,
    libc::F_DUPFD_CLOEXEC,
    libc::F_GETFD,
    libc::F_SETFD,
    libc::F_GETFL,
    libc::F_SETFL,
    libc::F_GETLK,
    libc::F_SETLK,
    libc::F_SETLKW,
    libc::F_OFD_GETLK,
    libc::F_OFD_SETLK,
    libc::F_OFD_SETLKW,
    libc::F_GETOWN,
    libc::F_SETOWN,
    10, // F_SETSIG
    11, // F_GETSIG
    16, // F_GETOWN_EX
    libc::F_GETLEASE,
    1027, // F_DUPFD_QUERY
    1028, // F_CREATED_QUERY
    libc::F_GETPIPE_SZ,
    libc::F_SETPIPE_SZ,
    libc::F_ADD_SEALS,
    libc::F_GET_SEALS,
];

macro_rules! requests {
    ($($request:expr),* $(,)?) => {
        {
            #[allow(
                clippy::cast_possible_truncation,
                clippy::cast_possible_wrap,
                clippy::unnecessary_cast,
                reason = "libc's type varies, and the kernel reads 32 bits"
            )]
            const REQUESTS: &[i32] = &[$($request as i32),*];
            REQUESTS
        }
    };
}

/// The ioctls that only ask, or need a descriptor open for writing. Many others change a file
/// that is open only for reading, or are a driver's whole interface.
pub const IOCTL: &[i32] = requests![
    libc::FIONREAD,
    libc::FIONBIO,
    libc::FIOCLEX,
    libc::FIONCLEX,
    libc::FIOASYNC,
    libc::FICLONE,
    libc::FICLONERANGE,
    libc::FS_IOC_GETFLAGS,
    0xC020_660B_u32, // FS_IOC_FIEMAP
    0x8008_1272_u32, // BLKGETSIZE64
    libc::BLKSSZGET,
    0x8004_5200_u32, // RNDGETENTCNT
    0x8905,          // SIOCATMARK
    libc::TCGETS,
    libc::TCGETS2,
    libc::TCGETA,
    libc::TIOCGWINSZ,
    libc::TIOCGPGRP,
    libc::TIOCGSID,
    libc::TIOCGETD,
    libc::TIOCGPTN,
    libc::TIOCOUTQ,
    libc::TIOCMGET,
];

/// The ioctls that describe network interfaces.
pub const IOCTL_INTERFACES: &[i32] = requests![
    libc::SIOCGIFNAME,
    libc::SIOCGIFCONF,
    libc::SIOCGIFFLAGS,
    libc::SIOCGIFADDR,
    libc::SIOCGIFDSTADDR,
    libc::SIOCGIFBRDADDR,
    libc::SIOCGIFNETMASK,
    libc::SIOCGIFMETRIC,
    libc::SIOCGIFMTU,
    libc::SIOCGIFHWADDR,
    libc::SIOCGIFINDEX,
    libc::SIOCGIFTXQLEN,
];

pub const FIOASYNC: i32 = requests![libc::FIOASYNC][0];
pub const TIOCSPGRP: i32 = requests![libc::TIOCSPGRP][0];

/// The ioctls that change a terminal for all who hold it. TIOCSTI and TIOCLINUX, which type into it, are never allowed.
pub const IOCTL_TERMINAL_MODES: &[i32] = requests![
    libc::TCSETS,
    libc::TCSETSW,
    libc::TCSETSF,
    libc::TCSETS2,
    libc::TCSETSW2,
    libc::TCSETSF2,
    libc::TCSETA,
    libc::TCSETAW,
    libc::TCSETAF,
    libc::TCFLSH,
    libc::TCXONC,
    libc::TCSBRK,
    libc::TCSBRKP,
    libc::TIOCSWINSZ,
    libc::TIOCMSET,
    libc::TIOCMBIS,
    libc::TIOCMBIC,
];

/// Those for the caller's controlling terminal, and for the master side of a pseudo-terminal.
pub const IOCTL_TERMINAL_OWN: &[i32] = requests![
    libc::TIOCSPGRP,
    libc::TIOCSCTTY,
    libc::TIOCNOTTY,
    libc::TIOCSPTLCK,
    libc::TIOCGPTPEER,
    libc::TIOCPKT,
];

/// What a name in a policy's `syscalls` table stands for.
#[derive(Debug)]
pub enum Named {
    Call(Sysno),
    /// A call that only the other architecture has, so that there is nothing to do here.
    Elsewhere,
    Unknown,
}

pub fn lookup(name: &str) -> Named {
    // The one call that the two tables spell differently.
    let spellings = if matches!(name, "fstatat" | "newfstatat") {
        ["fstatat", "newfstatat"]
    } else {
        [name; 2]
    };
    match spellings.iter().find_map(|name| name.parse().ok()) {
        Some(call) => Named::Call(call),
        None if name.parse::<syscalls::x86_64::Sysno>().is_ok() => Named::Elsewhere,
        None => Named::Unknown,
    }
}

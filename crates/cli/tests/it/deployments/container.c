// container CMD...: runs a command with only what Docker leaves a container by default.
// The calls newer than Linux 6.1 are missing too, as they are under a runtime of that age.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL_IF(test, value, error) \
    BPF_JUMP(BPF_JMP | test | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)
#define NO(call) FAIL_IF(BPF_JEQ, SYS_##call, EPERM)

static struct sock_filter rules[] = {
    LOAD(nr),
    FAIL_IF(BPF_JGT, 450, ENOSYS),
    FAIL_IF(BPF_JEQ, SYS_clone3, ENOSYS),
    NO(unshare), NO(setns), NO(pidfd_getfd), NO(kcmp), NO(process_madvise), NO(userfaultfd),
    NO(io_uring_setup), NO(io_uring_enter), NO(io_uring_register), NO(bpf), NO(perf_event_open),
    NO(add_key), NO(request_key), NO(keyctl), NO(fanotify_init), NO(open_by_handle_at),
    NO(mbind), NO(get_mempolicy), NO(set_mempolicy), NO(migrate_pages), NO(move_pages),
    NO(mount), NO(umount2), NO(pivot_root), NO(open_tree), NO(move_mount), NO(mount_setattr),
    NO(fsopen), NO(fsconfig), NO(fsmount), NO(fspick), NO(quotactl), NO(swapon), NO(swapoff),
    NO(init_module), NO(finit_module), NO(delete_module), NO(kexec_load), NO(reboot), NO(acct),
    NO(sethostname), NO(setdomainname), NO(settimeofday), NO(clock_settime), NO(syslog), NO(vhangup),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
    LOAD(args[0]),
    FAIL_IF(BPF_JSET, CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER |
        CLONE_NEWPID | CLONE_NEWNET, EPERM),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};

static const unsigned long long KEPT =
    1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER | 1 << CAP_FSETID | 1 << CAP_KILL |
    1 << CAP_SETGID | 1 << CAP_SETUID | 1 << CAP_SETPCAP | 1 << CAP_NET_BIND_SERVICE |
    1 << CAP_NET_RAW | 1 << CAP_SYS_CHROOT | 1 << CAP_MKNOD | 1 << CAP_AUDIT_WRITE | 1U << CAP_SETFCAP;

int main(int argc, char **argv) {
    // This fails for an ordinary user, who has nothing to lose.
    for (int capability = 0; capability < 64; capability++)
        if (!(KEPT >> capability & 1)) prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (argc > 1 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        execvp(argv[1], argv + 1);
    perror("container");
    return 125;
}

/* Asks the kernel what the filters in force say to a call, without the call being performed.
 *
 * `veto` installs a filter that fails every marked call with VETOED, and runs a command. Of two
 * errors, the kernel gives that of the later filter. So a marked call gives difc's error if its
 * filter has one, and VETOED if that would have let it through to the kernel or the monitor. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MARK 0x5eedd1fc
#define VETOED 4000

static int veto(int take_listener, char **command) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | VETOED),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    long flags = take_listener ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0) return 1;
    long listener = syscall(SYS_seccomp, (long)SECCOMP_SET_MODE_FILTER, flags, &program);
    if (listener < 0 || (take_listener && dup(listener) < 0)) return 1;
    return execvp(command[0], command);
}

static int marked(long number, long *args) {
    int error = syscall(number, args[0], args[1], args[2], args[3], args[4], (long)MARK) < 0 ? errno : 0;
    /* Or the mark would stay in its register for the next call. */
    syscall(SYS_getpid, 0L, 0L, 0L, 0L, 0L, 0L);
    return error;
}

int main(int count, char **words) {
    long number, a[5] = {0};
    if (count > 2) return veto(!strcmp(words[1], "veto-and-listen"), words + 2);
#ifdef __x86_64__
    if (count == 2 && !strcmp(words[1], "i386")) {
        number = 20; /* getpid there, and writev here */
        __asm__ volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11", "memory");
        return puts(number == getpid() ? "performed" : "refused") < 0;
    }
#endif
    /* With no veto, the calls would be performed. */
    if (marked(SYS_getpid, a) != VETOED) return 2;
    while (scanf("%ld %ld %ld %ld %ld %ld", &number, a, a + 1, a + 2, a + 3, a + 4) == 6)
        printf("%d\n", marked(number, a));
    return 0;
}

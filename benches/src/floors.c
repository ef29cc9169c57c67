/* What the kernel's part of a row costs with no policy, proof or supervision around it. It is no sandbox.
 *
 *   floors run  PATH... -- COMMAND...    a keeper, a scratch folder, Landlock, a filter and routed calls
 *   floors view PATH... -- COMMAND...    the same in namespaces, with a mount for each path
 *   floors spawn COUNT PATH... -- COMMAND...   as `run`, but timed to the first byte that COMMAND sends
 *   floors restore COUNT                 calls that each get a new copy of one of four templates
 *   floors open COUNT FILE               opens and closes, as a COMMAND of `run` or by itself
 *
 * Each PATH can be read, and the working folder can be written. Those with a COUNT print nanoseconds. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) checked((call), #call)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { MAX_PATHS = 512, TEMPLATES = 4, STACK = 64 << 10, SYNC_WAKE_UP = 1 };
enum { RUN_OR_READ = 1 | 4, READ = RUN_OR_READ | 8, ALL = (1 << 14) - 1 };
/* As many ranges of call numbers as give a program about as long as difc's, of 290 instructions. */
enum { RANGES = 144 };

static char **paths, **command, cwd[PATH_MAX], scratch[] = "/tmp/floor.XXXXXX";
static int path_count, held[MAX_PATHS], is_folder[MAX_PATHS], has_view, answers = -1, link_to_keeper[2];
static int ruleset, listener;
static unsigned user, group;

static long checked(long result, const char *call) {
    if (result < 0) perror(call), _exit(125);
    return result;
}

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static int new_ruleset(__u64 handled) {
    return CHECK(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0));
}

static void allow(int fd, __u64 rights) {
    struct landlock_path_beneath_attr rule = {rights, fd};
    CHECK(syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0));
}

static void allow_path(const char *path, __u64 rights) {
    int fd = CHECK(open(path, O_PATH));
    allow(fd, rights);
    close(fd);
}

/* Writes a binary search over the ranges from `low` up to `high`, and returns the end. */
static struct sock_filter *search(struct sock_filter *at, unsigned low, unsigned high) {
    if (high - low == 1) {
        *at = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
        return at + 1;
    }
    unsigned middle = (low + high) / 2;
    struct sock_filter *upper = search(at + 1, low, middle);
    *at = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE, middle * 3, upper - at - 1, 0);
    return search(upper, middle, high);
}

static void install_filter(void) {
    struct sock_filter code[2 * RANGES + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_utimensat, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, has_view ? SECCOMP_RET_ALLOW : SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog program = {search(code + 3, 0, RANGES) - code, code};
    listener = CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
}

static void write_file(const char *path, const char *text) {
    int fd = CHECK(open(path, O_WRONLY));
    CHECK(write(fd, text, strlen(text)));
    close(fd);
}

/* Mounts the real `path` at the same place beneath the working folder. */
static void show(const char *path, int folder, __u64 attributes) {
    char place[PATH_MAX];
    snprintf(place, sizeof place, ".%s", path);
    if (folder ? mkdir(place, 0755) : mknod(place, S_IFREG, 0)) {
        for (char *slash = place + 1; (slash = strchr(slash + 1, '/')); *slash = '/') *slash = 0, mkdir(place, 0755);
        folder ? mkdir(place, 0755) : mknod(place, S_IFREG, 0);
    }
    int tree = CHECK(syscall(SYS_open_tree, AT_FDCWD, path, OPEN_TREE_CLONE | AT_RECURSIVE));
    struct mount_attr change = {.attr_set = attributes};
    CHECK(syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change));
    CHECK(syscall(SYS_move_mount, tree, "", AT_FDCWD, place, MOVE_MOUNT_F_EMPTY_PATH));
    close(tree);
}

static void enter_view(void) {
    char map[64];
    write_file("/proc/self/setgroups", "deny");
    sprintf(map, "%u %u 1", user, user), write_file("/proc/self/uid_map", map);
    sprintf(map, "%u %u 1", group, group), write_file("/proc/self/gid_map", map);
    struct ifreq up = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    CHECK(ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &up));
    CHECK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    CHECK(mount("root", "/proc", "tmpfs", 0, NULL));
    CHECK(chdir("/proc"));
    for (int i = 0; i < path_count; i++)
        if (strncmp(paths[i], "/proc/", 6)) show(paths[i], is_folder[i], MOUNT_ATTR_RDONLY);
    show(scratch, 1, MOUNT_ATTR_NOSUID), show(cwd, 1, MOUNT_ATTR_NOSUID);
    CHECK(symlink("usr/bin", "bin") | symlink("usr/lib", "lib") | symlink("usr/lib64", "lib64"));
    CHECK(mkdir("proc", 0) | mount("proc", "proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL));
    CHECK(mkdir("dev/pts", 0) | mount("pts", "dev/pts", "devpts", 0, NULL));
    CHECK(syscall(SYS_pivot_root, ".", ".") | umount2(".", MNT_DETACH) | chdir(cwd));
    allow_path("/", READ), allow_path("/tmp", ALL);
}

/* The first process. It has its parent's memory and descriptors until it executes the command. */
static int become_guest(void *unused) {
    if (has_view) enter_view();
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(syscall(SYS_landlock_restrict_self, ruleset, 0));
    install_filter();
    CHECK(syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC));
    if (answers >= 0) dup2(answers, 1);
    return CHECK(execvp(command[0], command));
}

static int be_init(void *unused) {
    return pause();
}

static void interrupt(int signal) {}

static int keep(void *unused) {
    static _Alignas(16) char stacks[2][STACK];
    int shared = CLONE_VM | CLONE_FILES | SIGCHLD, init = 0, status;
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) | prctl(PR_SET_PDEATHSIG, SIGTERM));
    CHECK(sigaction(SIGTERM, &(struct sigaction){.sa_handler = interrupt}, NULL));
    if (has_view) CHECK(unshare(CLONE_NEWPID)), init = CHECK(clone(be_init, stacks[0] + STACK, shared, NULL));
    int namespaces = has_view ? CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET : 0;
    int guest = CHECK(clone(become_guest, stacks[1] + STACK, shared | CLONE_VFORK | namespaces, NULL));
    CHECK(write(link_to_keeper[1], "", 1));
    if (waitpid(guest, &status, 0) < 0) kill(guest, SIGKILL), waitpid(guest, &status, 0);
    if (init) kill(init, SIGKILL), waitpid(init, NULL, 0);
    rmdir(scratch);
    return status != 0;
}

/* Returns the keeper's id, and in `pidfd` a handle on it, once the command has been executed. */
static int launch(int *pidfd) {
    static _Alignas(16) char stack[STACK];
    char byte;
    ruleset = new_ruleset(ALL);
    for (int i = 0; i < path_count && !has_view; i++) allow(held[i], is_folder[i] ? READ : RUN_OR_READ);
    strcpy(scratch + strlen(scratch) - 6, "XXXXXX");
    CHECK(mkdtemp(scratch) ? 0 : -1);
    allow_path(scratch, ALL), allow_path(".", ALL);
    int flags = CLONE_VM | CLONE_FILES | CLONE_PIDFD | SIGCHLD | (has_view ? CLONE_NEWUSER : 0);
    int keeper = CHECK(clone(keep, stack + STACK, flags, NULL, pidfd));
    struct pollfd started[] = {{link_to_keeper[0], POLLIN}, {*pidfd, POLLIN}};
    CHECK(poll(started, LENGTH(started), -1));
    CHECK(recv(link_to_keeper[0], &byte, 1, MSG_DONTWAIT));
    close(ruleset);
    return keeper;
}

/* Sets the times of a file beneath the working folder, after the checks that difc makes. */
static int set_times(struct seccomp_notif *call) {
    char link[64], name[PATH_MAX] = "", real[PATH_MAX];
    struct timespec times[2];
    struct stat file;
    struct iovec ours[] = {{times, sizeof times}, {name, 256}};
    struct iovec theirs[] = {{(void *)call->data.args[2], sizeof times}, {(void *)call->data.args[1], 256}};
    int parts = call->data.args[1] ? 2 : 1, fd = call->data.args[0];
    CHECK(process_vm_readv(call->pid, ours, parts, theirs, parts, 0));
    sprintf(link, fd == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", call->pid, fd);
    int object = CHECK(open(link, O_PATH)), base = object;
    if (*name) object = CHECK(openat(base, name, O_PATH | O_NOFOLLOW)), close(base);
    CHECK(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id));
    sprintf(link, "/proc/self/fd/%d", object);
    CHECK(readlink(link, real, sizeof real));
    CHECK(fstat(object, &file) | lstat(cwd, &file));
    int result = strncmp(real, cwd, strlen(cwd)) ? -1 : utimensat(object, "", times, AT_EMPTY_PATH);
    close(object);
    return result;
}

static int supervise(int keeper, int pidfd) {
    int status;
    ioctl(listener, _IOW(SECCOMP_IOC_MAGIC, 4, __u64), SYNC_WAKE_UP);
    for (struct pollfd ready = {listener, POLLIN}; poll(&ready, 1, -1) > 0 && ready.revents == POLLIN;) {
        struct seccomp_notif call = {0};
        CHECK(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call));
        struct seccomp_notif_resp answer = {.id = call.id, .error = set_times(&call)};
        CHECK(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer));
    }
    CHECK(waitpid(keeper, &status, 0));
    close(listener), close(pidfd);
    return status != 0;
}

static long time_spawns(long count) {
    long total = 0;
    int ends[2], pidfd;
    CHECK(pipe2(ends, O_CLOEXEC));
    answers = ends[1];
    for (char byte; count--;) {
        long start = nanoseconds();
        int keeper = launch(&pidfd);
        CHECK(read(ends[0], &byte, 1));
        total += nanoseconds() - start;
        CHECK(-supervise(keeper, pidfd));
    }
    return total;
}

/* Makes one copy at a time. Each enters a Landlock layer, hands the caller a channel of its own, and answers once. */
static void be_template(int line) {
    ruleset = new_ruleset(LANDLOCK_ACCESS_FS_REFER);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) | prctl(PR_SET_PDEATHSIG, SIGKILL));
    for (int status = 0; !status; CHECK(wait(&status))) {
        if (CHECK(fork())) continue;
        int ends[2];
        char byte = 0;
        _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(int))];
        struct msghdr message = {NULL, 0, &(struct iovec){&byte, 1}, 1, room, sizeof room};
        CHECK(syscall(SYS_landlock_restrict_self, ruleset, 0) | socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &ends[0], sizeof(int));
        if (sendmsg(line, &message, MSG_NOSIGNAL) < 0) _exit(1);
        close(ends[0]), close(line);
        _exit(read(ends[1], &byte, 1) != 1 || write(ends[1], &byte, 1) != 1);
    }
    _exit(0);
}

static long time_restores(long count) {
    int lines[2], channel;
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, lines));
    for (int i = 0; i < TEMPLATES; i++)
        if (!CHECK(fork())) close(lines[0]), close(1), be_template(lines[1]);
    long start = nanoseconds();
    for (char byte; count--; close(channel)) {
        _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(int))];
        struct msghdr message = {NULL, 0, &(struct iovec){&byte, 1}, 1, room, sizeof room};
        CHECK(recvmsg(lines[0], &message, 0));
        memcpy(&channel, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof channel);
        CHECK(write(channel, &byte, 1));
        CHECK(read(channel, &byte, 1) - 1);
    }
    return nanoseconds() - start;
}

static long time_opens(long count, const char *file) {
    long start = nanoseconds();
    while (count--) close(CHECK(open(file, O_RDONLY | O_CLOEXEC)));
    return nanoseconds() - start;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    if (!strcmp(argv[1], "restore")) return printf("%ld", time_restores(atol(argv[2]))) < 0;
    if (!strcmp(argv[1], "open")) return printf("%ld", time_opens(atol(argv[2]), argv[3])) < 0;
    int spawns = !strcmp(argv[1], "spawn"), pidfd;
    has_view = !strcmp(argv[1], "view"), user = geteuid(), group = getegid();
    for (paths = argv + 2 + spawns; path_count < MAX_PATHS && strcmp(paths[path_count], "--"); path_count++) {
        struct stat file;
        CHECK(fstat(held[path_count] = CHECK(open(paths[path_count], O_PATH)), &file));
        is_folder[path_count] = S_ISDIR(file.st_mode);
    }
    command = paths + path_count + 1;
    CHECK(getcwd(cwd, sizeof cwd) ? socketpair(AF_UNIX, SOCK_SEQPACKET, 0, link_to_keeper) : -1);
    if (spawns) return printf("%ld", time_spawns(atol(argv[2]))) < 0;
    int keeper = launch(&pidfd);
    return supervise(keeper, pidfd);
}

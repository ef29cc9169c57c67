/* libdifc: labelled shared memory and calls, for programs that run in difc domains.
 *
 * Every function may be called from any thread, but not from a signal handler. A function fails by
 * returning a status other than DIFC_OK, or NULL, and then difc_last_status and difc_last_error say why.
 *
 * In a domain, a child after fork may go on using its parent's clients and regions. It gets channels
 * and a heap of its own, and holds mutexes in its own name. Its parent's sessions, children, pools
 * and communicators give it DIFC_FORKED, and its parent's blocks are not its to free.
 *
 * Later releases add functions and the values of enums. They change no function and no struct. */
#ifndef DIFC_H
#define DIFC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum difc_status {
    DIFC_OK = 0,
    DIFC_DENIED = 1,       /* The policy does not allow it. */
    DIFC_CRASHED = 2,      /* The callee ended during the call. */
    DIFC_DEADLINE = 3,     /* The callee did not answer in time. */
    DIFC_BUSY = 4,         /* No instance of the callee became free. */
    DIFC_GONE = 5,         /* The callee has ended for good. */
    DIFC_TOO_LARGE = 6,    /* The request exceeds the entry's max_message. */
    DIFC_MALFORMED = 7,    /* The callee rejected the request, or its reply was not valid. */
    DIFC_BAD_ADDRESS = 8,  /* Outside any region, misaligned, or not a block of this process's. */
    DIFC_FULL = 9,         /* The region or tile has no room. */
    DIFC_NOT_A_DOMAIN = 10, /* Not run by difc, or given no regions, entries or calls. */
    DIFC_ENDED = 11,       /* The run has ended. */
    DIFC_OS = 12,          /* The operating system failed this process or the monitor. */
    DIFC_INVALID = 13,     /* A NULL argument, a name that is not UTF-8, or a mutex not held. */
    DIFC_TIMED_OUT = 14,   /* The mutex stayed locked, or no message came. */
    DIFC_HOLDER_DIED = 15, /* You hold the mutex, but its last holder ended without unlocking. */
    DIFC_REFUSED = 16,     /* The entry's auth said no. */
    DIFC_NO_KEY = 17,      /* A tile that is per thread can have no protection key. */
    DIFC_QUOTA = 18,       /* It would pass a quota. */
    DIFC_LIMIT = 19,       /* The child was ended for its time or its output. */
    DIFC_CANNOT_START = 20, /* The callee keeps ending before it serves. */
    DIFC_FORKED = 21,      /* It belongs to the process of which this one is a fork. */
    DIFC_POLICY = 22,      /* The policy is invalid or unsound, or a program of it cannot be run. */
    DIFC_UNSUPPORTED = 23  /* This kernel cannot enforce the policy. */
} difc_status;

/* Maps this domain's regions and starts reporting violations. Whatever needs that does it too, so
 * call this only to fail early, or before you follow a pointer without any other call. */
difc_status difc_init(void);

/* This thread's last failure. The text lasts until its next one. */
difc_status difc_last_status(void);
const char *difc_last_error(void);

/* How an instance ended. Each string may be NULL. */
typedef struct difc_ending {
    uint64_t instance;
    int code;              /* Its exit code, or -1. */
    int signal;            /* The signal that killed it, or 0. */
    const char *limit;     /* The key of `limits` at which it was ended. */
    const char *reason;    /* Why the monitor ended it, or could not start it. */
    const char *violation; /* Its last access to a region that the kernel refused. */
    const char *panic;     /* A Rust callee's panic, where the labels let this domain see it. */
} difc_ending;

/* After DIFC_CRASHED, DIFC_CANNOT_START or DIFC_GONE, or else NULL. It lasts until the next failure. */
const difc_ending *difc_last_ending(void);

/* The id of this instance, which no other in the run ever has; 0 on failure. */
uint64_t difc_instance(void);

/* ---- Regions ----
 * A region has the same address in every domain, so pointers into it can be shared. Handles, and
 * the strings that they give, last until difc_region_release. */

typedef struct difc_region difc_region;

typedef enum difc_right { DIFC_NONE = 0, DIFC_READ = 1, DIFC_READ_WRITE = 2 } difc_right;

typedef enum difc_label_part {
    DIFC_LEVEL = 0,
    DIFC_CATEGORIES = 1,
    DIFC_SECRECY = 2,
    DIFC_INTEGRITY = 3,
    DIFC_PRIVILEGES = 4 /* Of an instance. */
} difc_label_part;

/* The region of that name, even if this domain has no right to it. */
const difc_region *difc_region_find(const char *name);
/* Frees every handle of this region, which no thread may use again. A destroyed region is unmapped
 * only after this. */
void difc_region_release(const difc_region *region);
/* The region that holds an address, among those that this domain may read. */
const difc_region *difc_region_of(const void *address);

/* These give NULL, 0 or DIFC_NONE for a NULL region. */
const char *difc_region_name(const difc_region *region);
void *difc_region_base(const difc_region *region);
/* Where domains have its first byte. In a host, that is not its base. */
uintptr_t difc_region_address(const difc_region *region);
size_t difc_region_size(const difc_region *region);
difc_right difc_region_right(const difc_region *region);
/* One name in one part of the region's label, or NULL past the last. */
const char *difc_region_label(const difc_region *region, difc_label_part part, size_t index);

/* ---- The heap ----
 * Like their namesakes, with blocks aligned to 16 bytes, which have their region's label. Only the
 * process that allocated a block can resize or free it. difc_realloc needs a block, since NULL
 * names no region.
 *
 * You may free a block as soon as a call returns, even with DIFC_DEADLINE or DIFC_CRASHED. What you
 * had allocated then is not handed out again until that call has ended, or its callee is dead. */

void *difc_malloc(const difc_region *region, size_t size);
void *difc_calloc(const difc_region *region, size_t count, size_t size);
void *difc_realloc(void *block, size_t size);
difc_status difc_free(void *block);

/* ---- Locks ----
 * They lie in a region, work among all its writers, and are ready for use when zeroed. A negative
 * timeout is none. */

typedef struct difc_mutex { uint64_t word; } difc_mutex;
typedef struct difc_cond { uint64_t word; } difc_cond;

/* After DIFC_OK or DIFC_HOLDER_DIED you hold the mutex. */
difc_status difc_mutex_lock(difc_mutex *mutex);
difc_status difc_mutex_timedlock(difc_mutex *mutex, int64_t timeout_ms);
difc_status difc_mutex_unlock(difc_mutex *mutex);
/* Unlocks, sleeps, and returns what locking again does. It may wake for no reason. */
difc_status difc_cond_wait(difc_cond *cond, difc_mutex *mutex, int64_t timeout_ms);
difc_status difc_cond_signal(difc_cond *cond);
difc_status difc_cond_broadcast(difc_cond *cond);

/* ---- Violations ---- */

typedef enum difc_access { DIFC_LOAD = 0, DIFC_STORE = 1, DIFC_EXECUTE = 2 } difc_access;

/* Has handler run, as a signal handler, on each access to a region beyond this domain's right
 * or to a locked tile, after the monitor has been told. It may leave by siglongjmp to a
 * sigsetjmp(env, 1). If it returns, the process dies of SIGSEGV. NULL removes the handler. */
difc_status difc_on_violation(void (*handler)(void *address, difc_access access));

/* ---- Calling ---- */

typedef struct difc_client difc_client;

/* A client for the entries of a domain that this one may call. */
difc_client *difc_client_open(const char *domain);
/* A client for one key of a domain that has `pool`. Its first call starts an instance. */
difc_client *difc_pool_get(const char *domain, const char *key);
void difc_client_close(difc_client *client);
/* How long a call waits for a free instance before DIFC_BUSY; 30 seconds at first. Not while
 * another thread uses the client. */
difc_status difc_client_set_patience(difc_client *client, int64_t timeout_ms);

/* Sends a request and waits for the reply. On DIFC_OK, *reply has *reply_size bytes and a NUL
 * after them, for you to free(). On failure it is NULL. Pass NULL for either to ignore it. */
difc_status difc_call(const difc_client *client, const char *entry, const void *request,
                      size_t request_size, void **reply, size_t *reply_size);

/* ---- Serving ---- */

typedef struct difc_reply difc_reply;

typedef struct difc_entry {
    const char *name;
    /* The request is a private copy, of no particular alignment. Returning anything but 0 rejects
     * it, and the caller gets DIFC_MALFORMED. */
    int (*handler)(void *context, const void *request, size_t size, difc_reply *reply);
} difc_entry;

/* Answers calls on this thread, until every domain that may call this one has ended. */
difc_status difc_serve(const difc_entry *entries, size_t count, void *context);
/* Adds bytes to the reply, which starts out empty. */
difc_status difc_reply_append(difc_reply *reply, const void *bytes, size_t size);

/* Within a handler: the caller's domain (NULL for the host; it lasts until the handler returns),
 * its instance, and what it may itself do to all of a range. Ask that before you follow a pointer
 * from it. Outside a handler they give NULL, 0 and DIFC_NONE. */
const char *difc_caller_domain(void);
uint64_t difc_caller_instance(void);
difc_right difc_caller_right(const void *address, size_t size);

/* Within a handler: has difc_serve return once the calls that it has begun are answered. */
void difc_stop_serving(void);

/* ---- Calls above one's level ---- */

/* What is shown to an entry's auth on each such call. Not while another thread uses the client. */
difc_status difc_client_set_credentials(difc_client *client, const char *user, const void *secret,
                                        size_t size);
/* Within a handler: the user whom auth let in, or NULL. It lasts until the handler returns. */
const char *difc_caller_user(void);
/* DIFC_DENIED if the policy gives this domain's entry another level. Ask before difc_serve. */
difc_status difc_expect_level(const char *entry, const char *level);

/* ---- Compartments ---- */

typedef struct difc_identity difc_identity;

typedef enum difc_identity_part {
    DIFC_SHA256 = 0,      /* Of its program, if that was measured. */
    DIFC_ISSUER = 1,      /* The policy's name for whoever signed its report. */
    DIFC_ISSUER_KEY = 2,  /* That signer's public key. */
    DIFC_REPORT_NAME = 3, /* The signer's name for the program. */
    DIFC_ENTRY = 4        /* The entries in its report. */
} difc_identity_part;

/* What the monitor knows of this instance, of the caller, or of one that would answer a call now.
 * What an identity gives lasts until it is freed. */
difc_identity *difc_own_identity(void);
difc_identity *difc_caller_identity(void);
difc_identity *difc_client_identity(const difc_client *client);
void difc_identity_free(difc_identity *identity);

uint64_t difc_identity_instance(const difc_identity *identity);
/* One text of one part, or NULL past the last. */
const char *difc_identity_text(const difc_identity *identity, difc_identity_part part, size_t index);
/* A limit in its report, or UINT64_MAX. */
uint64_t difc_identity_limit(const difc_identity *identity, const char *name);
/* Its public section, which nobody can change, or NULL. */
const void *difc_identity_public(const difc_identity *identity, size_t *size);

/* Fills this instance's public section, once, with up to 16 MiB. */
difc_status difc_publish(const void *bytes, size_t size);
/* Gives up system calls by name, for good: for every thread, later children and spawned domains. */
difc_status difc_give_up(const char *const *calls, size_t count);

/* ---- Restoring ---- */

/* In a domain with `checkpoint = true`, makes this process a template and returns in one copy of it
 * after another. The first function that needs the monitor does the same. DIFC_DENIED if the process
 * has a second thread, a child, a shared writable mapping, or a descriptor other than its standard
 * streams and files that are open only for reading. */
difc_status difc_checkpoint(void);
/* Flushes stdio and ends this instance, for a clean one to take its place. It returns only on
 * failure. Within a handler, use the second, which waits until the call has been answered. */
difc_status difc_restore(void);
void difc_restore_after_reply(void);

/* Waits for a free instance, and gives a client whose calls all go to it until difc_client_close.
 * In a domain with `recycle`, the instance is then replaced. */
difc_client *difc_session_open(const difc_client *client);
/* The id of that instance, or 0 for a client that is no session. */
uint64_t difc_session_instance(const difc_client *session);
/* Passes a copy of an accepted TCP connection, whose port the callee has in `accept`. */
difc_status difc_session_pass(const difc_client *session, int connection);
/* Within a handler: the connection that the caller has passed, for you to close, or -1. */
int difc_caller_take_connection(void);

/* ---- Tiles ----
 * Private memory that faults unless it is unlocked: for one thread if a protection key can be had,
 * else for the whole process. They work outside domains too. */

typedef struct difc_tile difc_tile;

/* Fail with DIFC_NO_KEY rather than unlock for the whole process. */
#define DIFC_TILE_PER_THREAD 1u

/* A locked, zeroed tile. The name, of at most 32 bytes, is for the log of violations. */
difc_tile *difc_tile_create(const char *name, size_t size, uint32_t flags);
/* Not while another thread uses the tile. Its blocks go with it. */
void difc_tile_destroy(difc_tile *tile);
void *difc_tile_base(const difc_tile *tile);
size_t difc_tile_size(const difc_tile *tile);
/* What it is unlocked for in this thread. */
difc_right difc_tile_right(const difc_tile *tile);

/* Unlockings nest: locking undoes this thread's last one of that tile. A thread's end undoes all. */
difc_status difc_tile_unlock(const difc_tile *tile, difc_right right);
difc_status difc_tile_lock(const difc_tile *tile);
/* A new thread inherits the keys that its parent had unlocked. This takes them away. */
void difc_tile_lock_inherited(void);

/* Zeroed blocks, aligned to 16 bytes, which are wiped when freed. The tile may be locked. */
void *difc_tile_malloc(const difc_tile *tile, size_t size);
difc_status difc_tile_free(const difc_tile *tile, void *block);

/* ---- Labels at run time ----
 * Tags, categories, regions and communicators go by name. The difc_create functions give a new one,
 * for you to free(). A privilege is the name of a category that is owned, or a capability: "t+" or
 * "t-". Lists of names end with NULL, and a NULL list or label is empty. What is refused, with
 * DIFC_DENIED or DIFC_QUOTA, changes nothing. */

typedef struct difc_label {
    const char *level;
    const char *const *categories;
    const char *const *secrecy;
    const char *const *integrity;
} difc_label;

typedef struct difc_labels difc_labels;

/* The label and privileges of this instance, or of one that it controls, as they are now. */
difc_labels *difc_labels_of(uint64_t instance);
/* One name in one part, or NULL past the last. It lasts until the labels are freed. */
const char *difc_labels_name(const difc_labels *labels, difc_label_part part, size_t index);
void difc_labels_free(difc_labels *labels);

/* The creator gets both capabilities of a tag, and owns a category. */
char *difc_create_tag(void);
char *difc_create_secrecy_category(void);
char *difc_create_integrity_category(void);

/* These change this instance's tags or privileges, unless something that it holds is in the way. */
difc_status difc_set_label(const difc_label *label);
difc_status difc_raise(const char *tag);
difc_status difc_declassify(const char *tag);
difc_status difc_drop_privileges(const char *const *privileges);

/* A zeroed region, which is not mapped yet: difc_region_find maps it with the best right to be had,
 * and difc_map_region with the one given. */
char *difc_create_region(size_t size, const difc_label *label);
const difc_region *difc_map_region(const char *name, difc_right right);
/* Zeroes a region that this instance made, and lets nobody else map it. */
difc_status difc_destroy_region(const char *name);

/* For a tag's creator, or the one instance to which that has lent it: the most that others may do to
 * the regions that carry it, and destroying those. */
difc_status difc_limit_tag(const char *tag, difc_right ceiling);
difc_status difc_destroy_tag(const char *tag);
difc_status difc_lend(uint64_t instance, const char *tag);
difc_status difc_take_back(const char *tag);

/* For files beneath a grant that is on_request. DIFC_READ_WRITE creates a missing file. The result
 * is a descriptor that is closed on exec, or -1. */
difc_labels *difc_file_labels(const char *path);
int difc_open_file(const char *path, difc_right right);

/* Up to room ids of the running instances of a domain that this one controls or delegates to. *count
 * is how many there are. */
difc_status difc_instances(const char *domain, uint64_t *ids, size_t room, size_t *count);
/* This takes delegates. */
difc_status difc_pass(uint64_t instance, const char *const *capabilities);
/* These take controls, though a parent may end its child. */
difc_status difc_relabel(uint64_t instance, const difc_label *label, const char *const *capabilities);
difc_status difc_restore_instance(uint64_t instance);
difc_status difc_end_instance(uint64_t instance);

/* ---- Spawning ----
 * A child has the labels that its domain declares and those added here. The standard streams that
 * its policy leaves unstated are its input and its result. It is killed when its parent ends. */

typedef struct difc_spawn difc_spawn;
typedef struct difc_child difc_child;

difc_spawn *difc_spawn_new(const char *domain);
void difc_spawn_free(difc_spawn *spawn);
/* Not while another thread uses the spawn. */
difc_status difc_spawn_arg(difc_spawn *spawn, const char *arg);
difc_status difc_spawn_param(difc_spawn *spawn, const char *name, const char *value);
difc_status difc_spawn_input(difc_spawn *spawn, const void *bytes, size_t size);
difc_status difc_spawn_label(difc_spawn *spawn, const difc_label *label);
difc_status difc_spawn_privilege(difc_spawn *spawn, const char *privilege);
/* All of this instance's categories, tags and privileges. */
difc_status difc_spawn_inherit(difc_spawn *spawn);
/* At first it has no time limit, and may print 1 MiB. */
difc_status difc_spawn_timeout(difc_spawn *spawn, int64_t timeout_ms);
difc_status difc_spawn_max_output(difc_spawn *spawn, size_t size);
/* Any number of times. Each child is freed by one of difc_child_join and difc_child_kill. */
difc_child *difc_spawn_start(const difc_spawn *spawn);

uint64_t difc_child_instance(const difc_child *child);
/* A client for one instance of an on-demand domain. */
difc_client *difc_client_open_instance(uint64_t instance);

/* A status as waitpid gives it, and what was printed, with a NUL after it, for you to free(). */
typedef struct difc_output {
    int status;
    char *out;
    size_t out_size;
    char *err;
    size_t err_size;
} difc_output;

/* Has the child's difc_serve return, and waits for its end. Pass NULL to ignore the output. */
difc_status difc_child_join(difc_child *child, difc_output *output);
void difc_child_kill(difc_child *child);

/* ---- Labelled threads ----
 * A function that runs in a child with a label of its own, and is started and joined as a thread is.
 * The child is a new process of this program, in an on-demand domain. It shares no globals, stack or
 * descriptors: only labelled memory. What it prints goes to its standard error. */

typedef struct difc_thread difc_thread;

typedef struct difc_routine {
    const char *domain;
    void *(*function)(void *argument);
} difc_routine;

/* Call this first in main, with each function that can be a thread. In a process of one of those
 * domains it runs the thread and does not return. The parent chooses among that domain's functions. */
difc_status difc_threads_init(const difc_routine *routines, size_t count);

/* The thread has its domain's label and privileges, and those given here. It starts with the memory
 * from difc_label_malloc of this instance, and of the threads that this one has joined, as far as
 * its label allows. For any other pointer, call difc_region_of before following it. */
difc_thread *difc_thread_create(void *(*function)(void *), void *argument, const difc_label *label,
                                const char *const *privileges);
/* Waits for the function to return, once. DIFC_CRASHED if the thread ended in any other way. */
difc_status difc_thread_join(difc_thread *thread, void **result);
/* What the thread may itself do to all of a range. Ask before you follow a pointer from it. */
difc_right difc_thread_right(const difc_thread *thread, const void *address, size_t size);
/* Ends the thread, joined or not. All that it allocated by label goes with it, so copy that first. */
void difc_thread_free(difc_thread *thread);

/* Like difc_malloc and difc_calloc, in regions that are made for each label as they are needed. This
 * instance has to be able to read and write under the label. Use difc_realloc and difc_free as usual. */
void *difc_label_malloc(size_t size, const difc_label *label);
void *difc_label_calloc(size_t count, size_t size, const difc_label *label);

/* ---- Streams and files ----
 * A stream's end, or an open file, goes with a message. Attach it, which gives a key or else 0, and put
 * the key in the message. The peer then receives it by that key and by the sender's instance: that of
 * its caller, or of its session. */

typedef struct difc_writer difc_writer;
typedef struct difc_reader difc_reader;

difc_status difc_stream_open(difc_writer **writer, difc_reader **reader);
/* Waits until all has been taken, but for about 400 KiB. */
difc_status difc_write(difc_writer *writer, const void *bytes, size_t size);
/* Both free the writer. After difc_writer_close the reader gets DIFC_OS in place of the end. */
difc_status difc_writer_finish(difc_writer *writer);
void difc_writer_close(difc_writer *writer);
/* *got is 0 at the end. */
difc_status difc_read(difc_reader *reader, void *bytes, size_t size, size_t *got);
void difc_reader_close(difc_reader *reader);

/* To this thread's next difc_call, or to the reply of the handler that it is in. They free the end. */
uint64_t difc_attach_reader(difc_reader *reader, int to_reply);
uint64_t difc_attach_writer(difc_writer *writer, int to_reply);
/* To this thread's next difc_call, for an entry in a grant's `passed_to`. The descriptor stays yours. */
uint64_t difc_attach_file(int fd, int for_writing);
difc_reader *difc_receive_reader(uint64_t sender, uint64_t key);
difc_writer *difc_receive_writer(uint64_t sender, uint64_t key);
/* A descriptor for you to close, or -1. */
int difc_receive_file(uint64_t sender, uint64_t key, int for_writing);

/* Makes a child's standard stream of this number a stream. Each can then be taken once. */
difc_status difc_spawn_pipe(difc_spawn *spawn, int number);
difc_writer *difc_child_stdin(difc_child *child);
difc_reader *difc_child_stdout(difc_child *child);
difc_reader *difc_child_stderr(difc_child *child);

/* ---- Communicators ----
 * Queues of messages of up to 60 KiB, which the monitor judges one by one. On a one-way communicator
 * difc_send succeeds whatever becomes of the message. On a two-way one each end does both. */

typedef struct difc_communicator difc_communicator;

typedef enum difc_end { DIFC_WRITE_END = 0, DIFC_READ_END = 1 } difc_end;

char *difc_create_one_way(void);
char *difc_create_two_way(void);
/* Lets no further end be opened, so that its messages go once no end is open. */
difc_status difc_destroy_communicator(const char *name);
/* Each end can be opened once. */
difc_communicator *difc_communicator_open(const char *name, difc_end end);
void difc_communicator_close(difc_communicator *end);

difc_status difc_send(const difc_communicator *end, const void *bytes, size_t size);
/* On DIFC_OK, *message has *size bytes and a NUL after them, for you to free(), or is NULL if the
 * other end was closed or the communicator was cut. A negative timeout is none. */
difc_status difc_receive(const difc_communicator *end, int64_t timeout_ms, void **message,
                         size_t *size);

/* An end's label follows its holder's until it is set. */
difc_labels *difc_communicator_labels(const difc_communicator *end);
difc_status difc_communicator_set_label(const difc_communicator *end, const difc_label *label);

/* ---- Hosting ----
 * These are only in libdifc-host, which also has all of the above: link it in place of libdifc.
 * The clients and regions that they give work with the functions for calls, sessions, the heap and
 * locks. A monitor runs on threads of its own, which block every signal. It installs no signal
 * handler, and its processes send no SIGCHLD and are not seen by wait or waitpid.
 *
 * In a child after fork, whatever came from the parent's monitors fails with DIFC_FORKED, and the
 * parent's run goes on. The child may start monitors of its own. */

typedef struct difc_monitor difc_monitor;

/* Checks a policy that has [host], and starts its domains. vars is NULL, or strings "NAME=VALUE"
 * that end with NULL. On failure nothing is left running, and difc_last_error has the diagnostics.
 * A standard stream that is closed is first opened on /dev/null. */
difc_monitor *difc_monitor_start(const char *path, const char *const *vars);
/* The same for the text of a policy, whose relative paths start from folder. */
difc_monitor *difc_monitor_start_text(const char *text, const char *folder, const char *const *vars);
/* The warnings that `difc run` would have printed, or "". They last as long as the monitor. */
const char *difc_monitor_warnings(const difc_monitor *monitor);
/* Lets running calls finish, ends every domain, waits for that, and frees the monitor and its
 * regions' handles, whatever it returns. Not while another thread uses those. Its clients and event
 * readers stay yours to close, and fail with DIFC_ENDED. If the host exits, its domains end too. */
difc_status difc_monitor_stop(difc_monitor *monitor);

/* As difc_client_open, difc_pool_get and difc_region_find, for the host. */
difc_client *difc_monitor_client(const difc_monitor *monitor, const char *domain);
difc_client *difc_monitor_pool_get(const difc_monitor *monitor, const char *domain, const char *key);
const difc_region *difc_monitor_region(const difc_monitor *monitor, const char *name);

typedef enum difc_event_kind {
    DIFC_EVENT_OTHER = 0,     /* Its text says what. */
    DIFC_EVENT_STARTED = 1,   /* The instance has executed its program. */
    DIFC_EVENT_READY = 2,     /* It has done what its `ready` says. */
    DIFC_EVENT_SERVING = 3,   /* It has begun to answer calls. */
    DIFC_EVENT_ENDED = 4,
    DIFC_EVENT_RESTORED = 5,  /* It was ended to make way for a clean one. */
    DIFC_EVENT_VIOLATION = 6, /* The kernel refused an access to a region. */
    DIFC_EVENT_DECIDED = 7,   /* The monitor allowed or denied a system call or a request. */
    DIFC_EVENT_PRINTED = 8    /* A line, on a stream that is "host". */
} difc_event_kind;

typedef struct difc_event {
    difc_event_kind kind;
    int status;         /* For DIFC_EVENT_ENDED, as waitpid gives it, and else -1. */
    uint64_t instance;
    uint64_t missed;    /* How many events before this one the reader was too slow for. */
    const char *domain;
    const char *text;   /* All of it in one line, for a log. */
} difc_event;

typedef struct difc_events difc_events;

/* A reader for one thread at a time. It starts at the oldest of the 4,096 events that are kept. */
difc_events *difc_events_open(const difc_monitor *monitor);
/* The next event, which lasts until the next call. NULL comes with DIFC_TIMED_OUT, or with DIFC_ENDED
 * after a stopped monitor's last. A negative timeout is none. */
const difc_event *difc_events_next(difc_events *events, int64_t timeout_ms);
void difc_events_close(difc_events *events);

#ifdef __cplusplus
}
#endif

#endif

/* A dispatcher, a worker for each user and a scheduler, which share linked lists in labelled memory. */
#include <difc.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define LABEL(...) (&(const difc_label){.categories = NAMES(__VA_ARGS__)})

enum { FIRST_HOUR = 9, END_HOUR = 17, MOST_SLOTS = 24 };
enum role { ALICE, BOB, CHARLIE, SCHEDULER };
enum list { ALICES_CALENDAR, BOBS_CALENDAR, RESULT, LISTS };

/* No right is listed: each follows from these labels. */
static const struct {
    const char *name;
    const difc_label *label;
    const char *const *owns;
    /* The labels of what it allocates, and of the jobs that it is given. */
    const difc_label *data, *jobs;
} roles[] = {
    [ALICE] = {"alice", LABEL("dr"), NAMES("ar", "aw"), LABEL("dr", "ar", "aw"), LABEL("ar", "mw")},
    [BOB] = {"bob", LABEL("dr"), NAMES("br", "bw"), LABEL("dr", "br", "bw"), LABEL("br", "mw")},
    [CHARLIE] = {"charlie", NULL, NAMES("cr", "cw"), LABEL("cr", "cw"), LABEL("cr", "mw")},
    [SCHEDULER] = {"scheduler", LABEL("ar", "br"), NAMES("ar", "br", "dr", "dw"), LABEL("dr", "dw"), LABEL("dr", "mw")},
};

/* Labelled memory has one address everywhere, so `next` means the same in every thread. */
struct slot {
    int from, to;
    struct slot *next;
};

struct job {
    enum role role;
    char hours[64];
    struct slot *lists[LISTS];
};

struct report {
    int hour;
    difc_right rights[LISTS];
};

static _Noreturn void die(const char *problem) {
    fprintf(stderr, "calendar: %s\n", problem);
    exit(1);
}

static void *allocate(size_t size, const difc_label *label) {
    void *block = difc_label_calloc(1, size, label);
    if (!block) die(difc_last_error());
    return block;
}

static struct slot *prepend(enum role role, int from, int to, struct slot *next) {
    struct slot *slot = allocate(sizeof *slot, roles[role].data);
    *slot = (struct slot){from, to, next};
    return slot;
}

/* ---- A user's worker ---- */

static void *enter_calendar(void *argument) {
    const struct job *job = argument;
    struct slot *taken = NULL;
    const char *rest = job->hours;
    for (int from, to, length; sscanf(rest, "%d-%d%n", &from, &to, &length) == 2; rest += length)
        taken = prepend(job->role, from, to, taken);
    return taken;
}

static sigjmp_buf refused;

static void on_violation(void *address, difc_access access) {
    (void)address, (void)access;
    siglongjmp(refused, 1);
}

/* Finds out by a real load and a real store what the kernel lets this thread do. */
static difc_right try_access(volatile int *number) {
    volatile difc_right right = DIFC_NONE;
    difc_on_violation(on_violation);
    if (!sigsetjmp(refused, 1)) {
        int value = *number;
        right = DIFC_READ;
        *number = value;
        right = DIFC_READ_WRITE;
    }
    difc_on_violation(NULL);
    return right;
}

static void *look_at_result(void *argument) {
    const struct job *job = argument;
    struct report *report = allocate(sizeof *report, roles[job->role].data);
    for (enum list list = 0; list < LISTS; list++) report->rights[list] = try_access(&job->lists[list]->from);
    if (report->rights[RESULT] != DIFC_NONE) report->hour = job->lists[RESULT]->from;
    return report;
}

/* ---- The scheduler ---- */

static bool lies_in(const struct slot *slot, const difc_region *region) {
    size_t offset = (uintptr_t)slot - (uintptr_t)difc_region_base(region);
    return region && offset <= difc_region_size(region) - sizeof *slot && offset % _Alignof(struct slot) == 0;
}

/* The list is its owner's to change at any moment: check each pointer, and copy each node once. */
static void mark_taken(const struct slot *next, bool taken[static END_HOUR]) {
    const difc_region *owners = difc_region_of(next);
    for (int count = 0; next; count++) {
        if (count == MOST_SLOTS || !lies_in(next, owners)) die("a calendar is damaged");
        struct slot slot = *(const volatile struct slot *)next;
        for (int hour = FIRST_HOUR; hour < END_HOUR; hour++) taken[hour] |= slot.from <= hour && hour < slot.to;
        next = slot.next;
    }
}

static void *schedule(void *argument) {
    const struct job *job = argument;
    bool taken[END_HOUR] = {false};
    mark_taken(job->lists[ALICES_CALENDAR], taken);
    mark_taken(job->lists[BOBS_CALENDAR], taken);
    struct slot *free_hours = NULL;
    for (int hour = END_HOUR - 1; hour >= FIRST_HOUR; hour--)
        if (!taken[hour]) free_hours = prepend(SCHEDULER, hour, hour + 1, free_hours);
    return free_hours;
}

/* ---- The dispatcher ---- */

static difc_thread *start(void *(*function)(void *), struct job job) {
    struct job *copy = allocate(sizeof job, roles[job.role].jobs);
    *copy = job;
    difc_thread *thread = difc_thread_create(function, copy, roles[job.role].label, roles[job.role].owns);
    if (!thread) die(difc_last_error());
    return thread;
}

/* The thread's result, which has `size` bytes and lasts until the thread is freed. */
static void *finish(difc_thread *thread, size_t size) {
    void *result;
    if (difc_thread_join(thread, &result) != DIFC_OK) die(difc_last_error());
    /* Otherwise a thread could pass off another's data as its own. */
    if (difc_thread_right(thread, result, size) != DIFC_READ_WRITE || (uintptr_t)result % 16)
        die("a thread gave no result of its own");
    return result;
}

static void print(const struct report reports[static COUNT(roles)]) {
    for (enum role role = ALICE; role <= CHARLIE; role++) {
        if (reports[role].hour) printf("%-11swill meet at %d:00\n", roles[role].name, reports[role].hour);
        else printf("%-11scannot see the result\n", roles[role].name);
    }
    printf("\n%-11s%-16s%-14s%s\n", "", "alice_calendar", "bob_calendar", "result");
    for (enum role role = ALICE; role <= SCHEDULER; role++) {
        const char *words[LISTS];
        for (enum list list = 0; list < LISTS; list++) {
            difc_right right = reports[role].rights[list];
            words[list] = right == DIFC_READ_WRITE ? "rw" : right == DIFC_READ ? "r" : "none";
        }
        printf("%-11s%-16s%-14s%s\n", roles[role].name, words[0], words[1], words[2]);
    }
}

int main(void) {
    const difc_routine routines[] = {{"thread", enter_calendar}, {"thread", schedule}, {"thread", look_at_result}};
    if (difc_threads_init(routines, COUNT(routines)) != DIFC_OK) die(difc_last_error());

    difc_thread *alice = start(enter_calendar, (struct job){.role = ALICE, .hours = "9-11 13-15"});
    difc_thread *bob = start(enter_calendar, (struct job){.role = BOB, .hours = "10-12 16-17"});
    struct job job = {.role = SCHEDULER};
    job.lists[ALICES_CALENDAR] = finish(alice, sizeof(struct slot));
    job.lists[BOBS_CALENDAR] = finish(bob, sizeof(struct slot));
    difc_thread *scheduler = start(schedule, job);
    job.lists[RESULT] = finish(scheduler, sizeof(struct slot));

    struct report reports[COUNT(roles)];
    for (job.role = ALICE; job.role <= SCHEDULER; job.role++) {
        difc_thread *thread = start(look_at_result, job);
        reports[job.role] = *(struct report *)finish(thread, sizeof(struct report));
        difc_thread_free(thread);
    }
    print(reports);

    difc_thread_free(scheduler);
    difc_thread_free(bob);
    difc_thread_free(alice);
    return 0;
}

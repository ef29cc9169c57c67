/* A scheduler and its users, which share linked lists in labelled regions. */
#include <difc.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { FIRST_HOUR = 9, END_HOUR = 17, MOST_SLOTS = 24, LINE = 128 };

/* Regions have one address everywhere, so `next` means the same in every domain. */
struct slot {
    int from, to;
    struct slot *next;
};

static const char *const users[] = {"alice", "bob", "charlie"};
static const char *const regions[] = {"alice_calendar", "bob_calendar", "result"};

static _Noreturn void die(const char *problem) {
    fprintf(stderr, "calendar: %s\n", problem);
    exit(1);
}

static struct slot *prepend(const char *region, int from, int to, struct slot *next) {
    struct slot *slot = difc_malloc(difc_region_find(region), sizeof *slot);
    if (!slot) die(difc_last_error());
    *slot = (struct slot){from, to, next};
    return slot;
}

/* ---- What the kernel lets a domain do ---- */

static sigjmp_buf refused;

static void on_violation(void *address, difc_access access) {
    (void)address, (void)access;
    siglongjmp(refused, 1);
}

/* Finds out by a real load and a real store. */
static const char *try_region(const char *name) {
    volatile char *volatile byte = difc_region_base(difc_region_find(name));
    const char *volatile right = "none";
    difc_on_violation(on_violation);
    if (!sigsetjmp(refused, 1)) {
        char value = *byte;
        right = "r";
        *byte = value;
        right = "rw";
    }
    difc_on_violation(NULL);
    return right;
}

static void try_regions(char line[static LINE]) {
    snprintf(line, LINE, "%-16s%-14s%s", try_region(regions[0]), try_region(regions[1]), try_region(regions[2]));
}

/* ---- A user ---- */

static int say(difc_reply *reply, const char *text) {
    return (int)difc_reply_append(reply, text, strlen(text));
}

static int calendar(void *taken, const void *request, size_t size, difc_reply *reply) {
    (void)request, (void)size;
    return (int)difc_reply_append(reply, &taken, sizeof taken);
}

static int invite(void *taken, const void *request, size_t size, difc_reply *reply) {
    (void)taken;
    const struct slot *slot;
    if (size != sizeof slot) return 1;
    memcpy(&slot, request, size);
    if (!difc_region_of(slot)) return say(reply, "cannot see the result");
    /* Otherwise the caller could have us read out memory that it has no right to. */
    if (difc_caller_right(slot, sizeof *slot) == DIFC_NONE) return 1;
    char line[LINE];
    snprintf(line, sizeof line, "will meet at %d:00", slot->from);
    return say(reply, line);
}

static int probe(void *taken, const void *request, size_t size, difc_reply *reply) {
    (void)taken, (void)request, (void)size;
    char line[LINE];
    try_regions(line);
    return say(reply, line);
}

static int user(const char *name, char **hours) {
    char region[LINE];
    snprintf(region, sizeof region, "%s_calendar", name);
    struct slot *taken = NULL;
    for (int from, to; *hours; hours++) {
        if (sscanf(*hours, "%d-%d", &from, &to) != 2) die("write hours as FROM-TO");
        taken = prepend(region, from, to, taken);
    }
    const difc_entry entries[] = {{"calendar", calendar}, {"invite", invite}, {"probe", probe}};
    if (difc_serve(entries, COUNT(entries), taken) != DIFC_OK) die(difc_last_error());
    return 0;
}

/* ---- The scheduler ---- */

/* The reply, for the caller to free. */
static void *call(const char *domain, const char *entry, const struct slot *slot, size_t *size) {
    difc_client *client = difc_client_open(domain);
    void *reply;
    if (!client || difc_call(client, entry, &slot, sizeof slot, &reply, size) != DIFC_OK) die(difc_last_error());
    difc_client_close(client);
    return reply;
}

static bool lies_in(const struct slot *slot, const difc_region *region) {
    size_t offset = (uintptr_t)slot - (uintptr_t)difc_region_base(region);
    return offset <= difc_region_size(region) - sizeof *slot && offset % _Alignof(struct slot) == 0;
}

/* The list is its owner's to change at any moment: check each pointer, and copy each node once. */
static void mark_taken(const char *owner, const char *region, bool taken[static END_HOUR]) {
    size_t size;
    struct slot **reply = call(owner, "calendar", NULL, &size);
    if (size != sizeof *reply) die("a reply is no pointer");
    const struct slot *next = *reply;
    free(reply);
    for (int count = 0; next; count++) {
        if (count == MOST_SLOTS || !lies_in(next, difc_region_find(region))) die("a calendar is damaged");
        struct slot slot = *(const volatile struct slot *)next;
        for (int hour = FIRST_HOUR; hour < END_HOUR; hour++) taken[hour] |= slot.from <= hour && hour < slot.to;
        next = slot.next;
    }
}

static void ask_everyone(const char *entry, const struct slot *slot) {
    for (size_t index = 0; index < COUNT(users); index++) {
        char *answer = call(users[index], entry, slot, NULL);
        printf("%-11s%s\n", users[index], answer);
        free(answer);
    }
}

static int scheduler(void) {
    bool taken[END_HOUR] = {false};
    mark_taken("alice", "alice_calendar", taken);
    mark_taken("bob", "bob_calendar", taken);
    struct slot *free_hours = NULL;
    for (int hour = END_HOUR - 1; hour >= FIRST_HOUR; hour--)
        if (!taken[hour]) free_hours = prepend("result", hour, hour + 1, free_hours);
    if (!free_hours) die("no hour is free");
    ask_everyone("invite", free_hours);

    char line[LINE];
    try_regions(line);
    printf("\n%-11s%-16s%-14s%s\n", "", regions[0], regions[1], regions[2]);
    ask_everyone("probe", NULL);
    printf("%-11s%s\n", "scheduler", line);
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 2 || difc_init() != DIFC_OK) die("start this with `difc run app.toml`");
    return strcmp(argv[1], "scheduler") == 0 ? scheduler() : user(argv[1], argv + 2);
}

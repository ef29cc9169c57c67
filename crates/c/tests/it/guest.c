/* Each role of the tests' application. A role that finds a fault says where, and exits with 1. */
#define _POSIX_C_SOURCE 200809L
#include <difc.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(condition)                                                                    \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, difc_last_error()); \
            exit(1);                                                                        \
        }                                                                                   \
    } while (0)

/* At the start of the region "board". */
struct board {
    difc_mutex mutex;
    difc_cond changed;
    long count;
};

static struct board *board(void) { return difc_region_base(difc_region_find("board")); }

static int echo(void *context, const void *request, size_t size, difc_reply *reply) {
    ++*(int *)context;
    return difc_reply_append(reply, request, size);
}

static int greet(void *context, const void *request, size_t size, difc_reply *reply) {
    const char *name = difc_caller_domain() ? difc_caller_domain() : "the host";
    (void)context, (void)request, (void)size;
    CHECK(difc_caller_instance() != 0 && difc_caller_instance() != difc_instance());
    difc_reply_append(reply, "hello ", 6);
    return difc_reply_append(reply, name, strlen(name));
}

/* Takes a pointer to five bytes, and writes them only if the caller could have. */
static int stamp(void *context, const void *request, size_t size, difc_reply *reply) {
    char *target;
    (void)context, (void)reply;
    if (size != sizeof target) return 1;
    memcpy(&target, request, size);
    if (difc_caller_right(target, 5) != DIFC_READ_WRITE) return 1;
    memcpy(target, "seen", 5);
    return 0;
}

static int bump(void *context, const void *request, size_t size, difc_reply *reply) {
    (void)context, (void)request, (void)size, (void)reply;
    CHECK(difc_mutex_lock(&board()->mutex) == DIFC_OK);
    board()->count++;
    CHECK(difc_cond_signal(&board()->changed) == DIFC_OK);
    return difc_mutex_unlock(&board()->mutex);
}

static int die(void *context, const void *request, size_t size, difc_reply *reply) {
    (void)context, (void)request, (void)size, (void)reply;
    CHECK(difc_mutex_lock(&board()->mutex) == DIFC_OK);
    abort();
}

static int stall(void *context, const void *request, size_t size, difc_reply *reply) {
    (void)context, (void)request, (void)size, (void)reply;
    return nanosleep(&(struct timespec){.tv_sec = 100}, NULL);
}

static void server(void) {
    static const difc_entry entries[] = {
        {"echo", echo}, {"greet", greet}, {"stamp", stamp}, {"bump", bump},
        {"die", die},   {"stall", stall}, {"private", echo},
    };
    int calls = 0;
    CHECK(difc_serve(entries, sizeof entries / sizeof *entries, &calls) == DIFC_OK);
}

static difc_status call(const difc_client *client, const char *entry) {
    return difc_call(client, entry, NULL, 0, NULL, NULL);
}

static void calls(void) {
    static char large[1001];
    difc_client *client = difc_client_open("server");
    void *reply;
    size_t size;
    CHECK(difc_client_set_patience(client, -1) == DIFC_OK);
    CHECK(difc_call(client, "greet", NULL, 0, &reply, &size) == DIFC_OK);
    CHECK(size == 12 && strcmp(reply, "hello client") == 0);
    free(reply);

    memset(large, 'x', sizeof large);
    for (size_t sent = 0; sent <= 1000; sent += 1000) {
        CHECK(difc_call(client, "echo", large, sent, &reply, &size) == DIFC_OK);
        CHECK(size == sent && memcmp(reply, large, size) == 0);
        free(reply);
    }
    CHECK(difc_call(client, "echo", large, 1001, &reply, &size) == DIFC_TOO_LARGE && !reply);
    CHECK(call(client, "private") == DIFC_DENIED && strstr(difc_last_error(), "server.private"));
    CHECK(!difc_client_open("client") && difc_last_status() == DIFC_DENIED);
    CHECK(call(NULL, "echo") == DIFC_INVALID && call(client, NULL) == DIFC_INVALID);
    CHECK(difc_call(client, "echo", NULL, 1, NULL, NULL) == DIFC_INVALID);
    CHECK(call(client, "stall") == DIFC_DEADLINE);
    difc_client_close(client);
    difc_client_close(NULL);
}

static void heap(void) {
    const difc_region *shared = difc_region_find("shared"), *notes = difc_region_find("notes");
    difc_client *client = difc_client_open("server");
    char *block = difc_calloc(shared, 5, 1), *theirs = difc_region_base(notes);
    CHECK(block && memcmp(block, "\0\0\0\0", 5) == 0 && difc_region_of(block + 4) == shared);
    CHECK(difc_call(client, "stamp", &block, sizeof block, NULL, NULL) == DIFC_OK);
    CHECK(difc_call(client, "stamp", &theirs, sizeof theirs, NULL, NULL) == DIFC_MALFORMED);
    CHECK(theirs[0] == 0);

    CHECK((block = difc_realloc(block, 300000)) && strcmp(block, "seen") == 0);
    CHECK(!difc_realloc(block, 2 << 20) && difc_last_status() == DIFC_FULL);
    CHECK(!difc_calloc(shared, (size_t)1 << 63, 2) && difc_last_status() == DIFC_FULL);
    CHECK(difc_free(block + 16) == DIFC_BAD_ADDRESS && difc_free(&block) == DIFC_BAD_ADDRESS);
    CHECK(difc_free(block) == DIFC_OK && difc_free(block) == DIFC_BAD_ADDRESS);
    CHECK(difc_free(NULL) == DIFC_OK && !difc_malloc(NULL, 1));
    CHECK(!difc_malloc(notes, 1) && difc_last_status() == DIFC_DENIED);

    CHECK(strcmp(difc_region_name(notes), "notes") == 0 && difc_region_size(notes) == 4096);
    CHECK(difc_region_right(notes) == DIFC_READ && difc_region_right(shared) == DIFC_READ_WRITE);
    CHECK(strcmp(difc_region_label(notes, DIFC_CATEGORIES, 0), "w") == 0);
    CHECK(!difc_region_label(notes, DIFC_CATEGORIES, 1) && !difc_region_label(notes, DIFC_LEVEL, 0));
    CHECK(!difc_region_find("nowhere") && !difc_region_of(&block));
}

static void *ask_for_a_bump(void *client) {
    CHECK(call(client, "bump") == DIFC_OK);
    return NULL;
}

static void locks(void) {
    difc_client *client = difc_client_open("server");
    difc_mutex *mutex = &board()->mutex, outside = {0};
    pthread_t thread;
    CHECK(difc_mutex_lock(mutex) == DIFC_OK && difc_mutex_timedlock(mutex, 1) == DIFC_TIMED_OUT);
    CHECK(pthread_create(&thread, NULL, ask_for_a_bump, client) == 0);
    while (board()->count == 0) CHECK(difc_cond_wait(&board()->changed, mutex, -1) == DIFC_OK);
    CHECK(difc_mutex_unlock(mutex) == DIFC_OK && difc_mutex_unlock(mutex) == DIFC_INVALID);
    CHECK(pthread_join(thread, NULL) == 0 && difc_cond_broadcast(&board()->changed) == DIFC_OK);

    CHECK(call(client, "die") == DIFC_CRASHED);
    CHECK(difc_mutex_lock(mutex) == DIFC_HOLDER_DIED && difc_mutex_unlock(mutex) == DIFC_OK);
    CHECK(difc_mutex_lock(&outside) == DIFC_BAD_ADDRESS);
}

static sigjmp_buf recovery;
static void *volatile fault_address;

static void recover(void *address, difc_access access) {
    fault_address = address;
    siglongjmp(recovery, 1 + (int)access);
}

static void violations(void) {
    static volatile char *notes, *secret;
    notes = difc_region_base(difc_region_find("notes"));
    secret = difc_region_base(difc_region_find("secret"));
    CHECK(difc_on_violation(recover) == DIFC_OK && notes[3] == 0);
    switch (sigsetjmp(recovery, 1)) {
    case 0:
        notes[3] = 1;
        break;
    case 1 + DIFC_STORE:
        CHECK(fault_address == notes + 3);
        printf("%d", secret[0]);
        break;
    case 1 + DIFC_LOAD:
        CHECK(fault_address == secret);
        return;
    }
    CHECK(!"an access went through");
}

static void outside(void) {
    CHECK(difc_init() == DIFC_NOT_A_DOMAIN && !difc_region_find("notes") && difc_instance() == 0);
    CHECK(!difc_caller_domain() && difc_caller_right(NULL, 0) == DIFC_NONE);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*play)(void);
    } roles[] = {{"server", server}, {"calls", calls},           {"heap", heap},
                 {"locks", locks},   {"violations", violations}, {"outside", outside}};
    for (size_t role = 0; argc == 2 && role < sizeof roles / sizeof *roles; role++) {
        if (strcmp(argv[1], roles[role].name) == 0) {
            roles[role].play();
            return puts("done") < 0;
        }
    }
    return 2;
}

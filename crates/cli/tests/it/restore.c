/* Each role of the restore tests. A role that finds a fault says where, and exits with 1. */
#include <arpa/inet.h>
#include <difc.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? 0 : (fprintf(stderr, "line %d: %s\n", __LINE__, difc_last_error()), exit(1), 0))
#define HANDLER(name) \
    static int name(void *context __attribute__((unused)), const void *request __attribute__((unused)), \
                    size_t size __attribute__((unused)), difc_reply *reply __attribute__((unused)))

static char uses = '0';

HANDLER(count) {
    /* It fails if an earlier session's folder is still there. */
    if (++uses == '1') CHECK(chdir(getenv("TMPDIR")) == 0 && mkdir("mark", 0700) == 0);
    return difc_reply_append(reply, &uses, 1);
}

HANDLER(greet) {
    int connection = difc_caller_take_connection();
    CHECK(connection >= 0 && write(connection, "hi", 2) == 2 && close(connection) == 0);
    return difc_caller_take_connection() != -1;
}

HANDLER(leave) {
    difc_restore_after_reply();
    return 0;
}

static int worker(void) {
    const difc_entry entries[] = {{"count", count}, {"greet", greet}, {"leave", leave}};
    puts("initialised");
    return difc_serve(entries, 3, NULL);
}

static char counted(const difc_client *client) {
    void *reply;
    CHECK(difc_call(client, "count", NULL, 0, &reply, NULL) == DIFC_OK);
    char count = *(char *)reply;
    free(reply);
    return count;
}

static int front(int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr *any = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, any, sizeof address) == 0 && listen(listener, 1) == 0);
    difc_client *pool = difc_client_open("worker");
    uint64_t last = 0;
    for (int round = 0; round < 3; round++) {
        int remote = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(connect(remote, any, sizeof address) == 0);
        difc_client *session = difc_session_open(pool);
        CHECK(difc_session_instance(session) > last && difc_session_instance(pool) == 0);
        last = difc_session_instance(session);
        CHECK(counted(session) == '1' && counted(session) == '2');
        CHECK(difc_session_pass(session, -1) == DIFC_INVALID);
        CHECK(difc_session_pass(session, remote) == DIFC_DENIED);
        CHECK(difc_session_pass(session, accept(listener, NULL, NULL)) == DIFC_OK);
        char heard[3] = "";
        CHECK(difc_call(session, "greet", NULL, 0, NULL, NULL) == DIFC_OK);
        CHECK(read(remote, heard, 2) == 2 && strcmp(heard, "hi") == 0);
        if (round == 1) {
            CHECK(difc_call(session, "leave", NULL, 0, NULL, NULL) == DIFC_OK);
            CHECK(difc_call(session, "count", NULL, 0, NULL, NULL) == DIFC_GONE);
        }
        difc_client_close(session);
    }
    return puts("done") < 0;
}

static int lines(void) {
    char letter;
    puts("start");
    CHECK(difc_checkpoint() == DIFC_OK);
    if (read(0, &letter, 1) != 1) return 7;
    printf("%c%c\n", letter, ++uses);
    return difc_restore();
}

static void on_term(int signal __attribute__((unused))) { _exit(3); }

static int wait_for_term(void) {
    signal(SIGTERM, on_term);
    CHECK(difc_checkpoint() == DIFC_OK && write(1, "ready\n", 6) == 6);
    return pause();
}

static sigjmp_buf escape;

static void on_violation(void *address __attribute__((unused)), difc_access access) {
    siglongjmp(escape, access == DIFC_STORE ? 1 : 2);
}

static int tiles(void) {
    difc_tile *tile = difc_tile_create("keys", 100, 0);
    CHECK(difc_tile_size(tile) >= 100 && !difc_tile_create("keys", 100, 2));
    CHECK(difc_tile_lock(tile) == DIFC_INVALID && difc_tile_unlock(tile, DIFC_NONE) == DIFC_INVALID);
    char *key = difc_tile_malloc(tile, 32);
    CHECK(key && difc_tile_unlock(tile, DIFC_READ) == DIFC_OK);
    CHECK(difc_tile_unlock(tile, DIFC_READ_WRITE) == DIFC_OK);
    strcpy(key, "secret");
    CHECK(difc_tile_lock(tile) == DIFC_OK && difc_tile_right(tile) == DIFC_READ && key[0] == 's');
    CHECK(difc_tile_free(tile, key + 1) == DIFC_BAD_ADDRESS && difc_tile_free(tile, key) == DIFC_OK);
    CHECK(key[0] == 0 && difc_tile_free(tile, key) == DIFC_BAD_ADDRESS);
    CHECK(difc_on_violation(on_violation) == DIFC_OK);
    switch (sigsetjmp(escape, 1)) {
    case 0:
        ((volatile char *)difc_tile_base(tile))[2] = 1;
        return 2;
    case 1:
        difc_tile_destroy(tile);
        return 0;
    }
    return 2;
}

int main(int argc, char **argv) {
    if (argc == 3) return front(atoi(argv[2]));
    if (strcmp(argv[1], "worker") == 0) return worker();
    if (strcmp(argv[1], "lines") == 0) return lines();
    return strcmp(argv[1], "wait") == 0 ? wait_for_term() : tiles();
}

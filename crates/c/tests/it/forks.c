/* A master that forks workers, as nginx does, and the counter that they call. */
#define _GNU_SOURCE
#include <difc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) \
    if (!(holds)) exit(printf("line %d: %s\n", __LINE__, difc_last_error()))

enum { WORKERS = 4, ROUNDS = 200 };

struct shared {
    difc_mutex mutex;
    int count;
};

static int echo(void *context, const void *request, size_t size, difc_reply *reply) {
    (void)context;
    return (int)difc_reply_append(reply, request, size);
}

static void work(const difc_client *client, const difc_region *region, struct shared *shared) {
    for (int round = 0; round < ROUNDS; round++) {
        char *text = difc_malloc(region, 32);
        void *reply;
        CHECK(text);
        snprintf(text, 32, "%d %d", (int)getpid(), round);
        CHECK(!difc_call(client, "echo", text, strlen(text), &reply, NULL));
        CHECK(atoi(reply) == (int)getpid() && !strcmp(reply, text) && !difc_free(text));
        free(reply);
        CHECK(!difc_mutex_lock(&shared->mutex));
        shared->count++;
        CHECK(!difc_mutex_unlock(&shared->mutex));
    }
}

int main(int argc, char **argv) {
    const difc_entry entries[] = {{"echo", echo}};
    if (argc == 2 && !strcmp(argv[1], "serve")) return (int)difc_serve(entries, 1, NULL);

    const difc_client *client = difc_client_open("server");
    const difc_region *region = difc_region_find("shared");
    struct shared *shared = difc_calloc(region, 1, sizeof *shared);
    CHECK(client && shared);
    work(client, region, shared);
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork()) continue;
        CHECK(difc_free(shared) == DIFC_BAD_ADDRESS);
        work(client, region, shared);
        return 0;
    }
    work(client, region, shared);
    for (int worker = 0, status; worker < WORKERS; worker++) CHECK(wait(&status) > 0 && status == 0);
    CHECK(shared->count == (WORKERS + 2) * ROUNDS && !difc_free(shared));
    return puts("done"), 0;
}

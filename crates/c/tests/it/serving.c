/* A keyed pool's worker, and a front that gives it a stream and a file. */
#define _GNU_SOURCE
#include <difc.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) \
    if (!(holds)) exit(printf("line %d: %s\n", __LINE__, difc_last_error()))

static difc_reader *stream_of(const char *text) {
    difc_writer *writer;
    difc_reader *reader;
    CHECK(difc_stream_open(&writer, &reader) == DIFC_OK);
    CHECK(difc_write(writer, text, strlen(text)) == DIFC_OK);
    CHECK(difc_writer_finish(writer) == DIFC_OK);
    return reader;
}

static const char *text_of(difc_reader *reader) {
    static char text[64];
    size_t size = 0, got;
    do {
        CHECK(difc_read(reader, text + size, sizeof text - 1 - size, &got) == DIFC_OK);
        size += got;
    } while (got);
    difc_reader_close(reader);
    text[size] = 0;
    return text;
}

static int join(void *tenant, const void *request, size_t size, difc_reply *reply) {
    uint64_t keys[2], caller = difc_caller_instance();
    char contents[8] = "", joined[96];
    if (size != sizeof keys) return 1;
    memcpy(keys, request, size);
    CHECK(read(difc_receive_file(caller, keys[1], 0), contents, 7) == 4);
    sprintf(joined, "%.8s %s %s", (char *)tenant, text_of(difc_receive_reader(caller, keys[0])), contents);
    keys[0] = difc_attach_reader(stream_of(joined), 1);
    return difc_reply_append(reply, keys, sizeof keys[0]);
}

static int quit(void *tenant, const void *request, size_t size, difc_reply *reply) {
    (void)tenant, (void)request, (void)size, (void)reply;
    exit(3);
}

static void call(void) {
    difc_client *ann = difc_pool_get("worker", "ann"), *session = difc_session_open(ann);
    uint64_t keys[2] = {difc_attach_reader(stream_of("stream"), 0), difc_attach_file(open("in/file", O_RDONLY), 0)};
    void *reply;
    CHECK(difc_call(session, "join", keys, sizeof keys, &reply, NULL) == DIFC_OK);
    puts(text_of(difc_receive_reader(difc_session_instance(session), *(uint64_t *)reply)));
    free(reply);
    difc_client_close(session);
    CHECK(difc_call(ann, "quit", NULL, 0, NULL, NULL) == DIFC_CRASHED && !difc_last_ending()->panic);
    printf("exit %d\n", difc_last_ending()->code);
}

static void pipe_through_cat(void) {
    difc_spawn *spawn = difc_spawn_new("cat");
    CHECK(difc_spawn_pipe(spawn, 0) == DIFC_OK && difc_spawn_pipe(spawn, 1) == DIFC_OK);
    CHECK(difc_spawn_pipe(spawn, 3) == DIFC_INVALID && !difc_last_ending());
    difc_child *child = difc_spawn_start(spawn);
    difc_writer *input = difc_child_stdin(child);
    CHECK(difc_write(input, "piped", 5) == DIFC_OK && difc_writer_finish(input) == DIFC_OK);
    puts(text_of(difc_child_stdout(child)));
    CHECK(!difc_child_stderr(child) && difc_child_join(child, NULL) == DIFC_OK);
}

/* More than either quota. */
static void churn(void) {
    for (int round = 0; round < 300; round++) {
        char *region = difc_create_region(4096, NULL), *communicator = difc_create_one_way();
        const difc_region *handle = difc_region_find(region);
        CHECK(difc_malloc(handle, 16) && difc_destroy_region(region) == DIFC_OK);
        difc_region_release(handle);
        CHECK(difc_destroy_communicator(communicator) == DIFC_OK);
        free(region);
        free(communicator);
    }
}

int main(int count, char **args) {
    const difc_entry entries[] = {{"join", join}, {"quit", quit}};
    if (count > 1) return difc_serve(entries, 2, args[1]);
    call();
    pipe_through_cat();
    churn();
    return 0;
}

/* A boss that makes labels, regions and workers at run time, and those workers. */
#define _GNU_SOURCE
#include <difc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) \
    if (!(holds)) exit(printf("line %d: %s\n", __LINE__, difc_last_error()))
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Follows a pointer into a region that it has not seen before. */
static int shout(void *context, const void *request, size_t size, difc_reply *reply) {
    char *text;
    (void)context, (void)reply;
    CHECK(size == sizeof text);
    memcpy(&text, request, size);
    CHECK(difc_caller_right(text, 1) == DIFC_READ_WRITE);
    *text = '!';
    return 0;
}

static int worker(const char *queue) {
    const difc_entry entries[] = {{"shout", shout}};
    difc_communicator *end = difc_communicator_open(queue, DIFC_WRITE_END);
    CHECK(difc_send(end, "ready", 5) == DIFC_OK);
    difc_communicator_close(end);
    CHECK(difc_serve(entries, 1, NULL) == DIFC_OK);
    return putchar(getchar()), 7;
}

static int has(difc_labels *labels, difc_label_part part, const char *name) {
    const char *first = difc_labels_name(labels, part, 0);
    int found = first && !strcmp(first, name) && !difc_labels_name(labels, part, 1);
    return difc_labels_free(labels), found;
}

static void family(void) {
    char *tag = difc_create_tag(), *queue = difc_create_one_way(), plus[32], *text;
    char *mine = difc_create_secrecy_category();
    const difc_label label = {NULL, LIST(mine), LIST(tag), NULL};
    char *heap = difc_create_region(4096, &label);
    difc_communicator *end = difc_communicator_open(queue, DIFC_READ_END);
    difc_spawn *spawn = difc_spawn_new("worker");
    difc_output output;
    uint64_t id;
    size_t size;
    void *message;

    CHECK(difc_receive(end, 0, &message, &size) == DIFC_TIMED_OUT);
    CHECK(!difc_spawn_arg(spawn, queue) && !difc_spawn_input(spawn, "x", 1));
    CHECK(!difc_spawn_label(spawn, &label) && !difc_spawn_privilege(spawn, mine));
    difc_child *child = difc_spawn_start(spawn);
    CHECK(child && !difc_instances("worker", &id, 1, &size) && size == 1);
    CHECK(id == difc_child_instance(child) && has(difc_labels_of(id), DIFC_PRIVILEGES, mine));
    CHECK(!difc_receive(end, -1, &message, &size) && !strcmp(message, "ready"));
    CHECK(!difc_receive(end, -1, &message, &size) && !message);
    CHECK(!difc_communicator_set_label(end, &(difc_label){.secrecy = LIST(tag)}));
    CHECK(has(difc_communicator_labels(end), DIFC_SECRECY, tag));
    difc_communicator_close(end);

    CHECK((text = difc_malloc(difc_region_find(heap), 8)));
    CHECK(!difc_call(difc_client_open_instance(id), "shout", &text, sizeof text, NULL, NULL));
    CHECK(*text == '!' && difc_limit_tag(tag, DIFC_READ) == DIFC_DENIED);
    CHECK(!difc_lend(id, tag) && !difc_limit_tag(tag, DIFC_READ));
    CHECK(difc_take_back(tag) == DIFC_DENIED);
    snprintf(plus, sizeof plus, "%s+", tag);
    CHECK(!difc_pass(id, LIST(plus)) && difc_relabel(id, NULL, NULL) == DIFC_DENIED);
    CHECK(!difc_child_join(child, &output) && WEXITSTATUS(output.status) == 7);
    CHECK(!strcmp(output.out, "x") && output.err_size == 0);
    CHECK(!difc_destroy_tag(tag) && !*text && !difc_map_region(heap, DIFC_READ));
    difc_spawn_free(spawn);
}

static void limits(void) {
    difc_spawn *spawn = difc_spawn_new("sleep");
    CHECK(!difc_spawn_start(spawn) && !difc_spawn_param(spawn, "time", "100"));
    CHECK(!difc_spawn_inherit(spawn) && !difc_spawn_timeout(spawn, 1));
    CHECK(difc_child_join(difc_spawn_start(spawn), NULL) == DIFC_LIMIT);
    CHECK(!difc_spawn_max_output(spawn, SIZE_MAX) && !difc_spawn_start(spawn));
    CHECK(difc_last_status() == DIFC_QUOTA && difc_spawn_arg(NULL, "") == DIFC_INVALID);
    CHECK(!difc_map_region("none", (difc_right)3) && difc_last_status() == DIFC_INVALID);
}

static void files(void) {
    char text[8] = "";
    CHECK(has(difc_file_labels("records/a"), DIFC_SECRECY, "pii"));
    CHECK(difc_open_file("records/a", DIFC_READ) < 0 && difc_last_status() == DIFC_DENIED);
    CHECK(!difc_raise("pii") && has(difc_labels_of(difc_instance()), DIFC_SECRECY, "pii"));
    CHECK(read(difc_open_file("records/a", DIFC_READ), text, 7) == 4 && !strcmp(text, "ada\n"));
    CHECK(difc_declassify("pii") == DIFC_DENIED && difc_set_label(NULL) == DIFC_DENIED);
    CHECK(!difc_drop_privileges(LIST("pii+")) && difc_drop_privileges(LIST("pii+")));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (argv[1][0] == '#') return worker(argv[1]);
    if (!strcmp(argv[1], "family")) family();
    else if (!strcmp(argv[1], "limits")) limits();
    else files();
    return puts("done"), 0;
}

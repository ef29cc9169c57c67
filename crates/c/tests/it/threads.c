/* Labelled threads, with categories that are made at run time. */
#define _GNU_SOURCE
#include <difc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) \
    if (!(holds)) exit(printf("line %d: %s\n", __LINE__, difc_last_error()))
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static void *twice(void *number) {
    printf("this is no result\n");
    return (void *)(2 * (uintptr_t)number);
}

static void *nested(void *number) {
    void *result;
    return difc_thread_join(difc_thread_create(twice, number, NULL, NULL), &result) ? NULL : result;
}

/* Takes the name of a category, and gives it back under that label, from many regions. */
static void *copy(void *name) {
    for (int count = 0; count < 40; count++)
        if (!difc_label_malloc(1, &(difc_label){.categories = LIST(name, difc_create_integrity_category())})) return NULL;
    char *text = difc_label_malloc(32, &(difc_label){.categories = LIST(name)});
    return text ? strcpy(text, name) : NULL;
}

static void *identity(void *pointer) { return pointer; }
static void *peek(void *pointer) { return (void *)(uintptr_t)*(volatile char *)pointer; }
static void *quit(void *unused) { (void)unused, exit(3); }
static void *stall(void *unused) { return pause(), unused; }
static void *unlisted(void *unused) { return (char *)unused + 1; }

static void results(void) {
    void *result;
    difc_thread *thread = difc_thread_create(nested, (void *)21, NULL, NULL);
    CHECK(!difc_thread_join(thread, &result) && result == (void *)42);
    CHECK(difc_thread_join(thread, &result) == DIFC_INVALID && !result);
    difc_thread_free(thread);

    thread = difc_thread_create(quit, NULL, NULL, NULL);
    CHECK(difc_thread_join(thread, NULL) == DIFC_CRASHED && difc_last_ending()->code == 3);
    difc_thread_free(thread);
    difc_thread_free(difc_thread_create(stall, NULL, NULL, NULL));
    CHECK(!difc_thread_create(unlisted, NULL, NULL, NULL) && difc_last_status() == DIFC_INVALID);
    CHECK(!difc_thread_create(twice, NULL, NULL, LIST("theirs")) && difc_last_status() == DIFC_DENIED);
}

static void labels(void) {
    char *mine = difc_create_secrecy_category();
    const difc_label label = {.categories = LIST(mine)};
    char *name = strcpy(difc_label_malloc(32, &label), mine);
    void *result;
    /* More regions in all than the quota allows at once. */
    for (int round = 0; round < 8; round++) {
        difc_thread *thread = difc_thread_create(copy, name, &label, NULL);
        CHECK(!difc_thread_join(thread, &result) && result && result != name && !strcmp(result, mine));
        CHECK(difc_thread_right(thread, result, 32) == DIFC_READ_WRITE && !difc_thread_right(thread, result, SIZE_MAX));
        difc_thread_free(thread);
    }

    difc_thread *stranger = difc_thread_create(identity, name, NULL, NULL);
    CHECK(!difc_thread_join(stranger, &result) && result == name && difc_thread_right(stranger, name, 1) == DIFC_NONE);
    CHECK(difc_thread_join(difc_thread_create(peek, name, NULL, NULL), NULL) == DIFC_CRASHED);
    CHECK(difc_last_ending()->signal == SIGSEGV);
    CHECK(!difc_thread_join(difc_thread_create(peek, name, &label, NULL), &result) && result == (void *)'#');
}

static void heap(void) {
    char *one = difc_create_secrecy_category(), *other = difc_create_integrity_category();
    char *first = difc_label_calloc(4, 4, &(difc_label){.categories = LIST(one, other)});
    char *second = difc_label_malloc(16, &(difc_label){.categories = LIST(other, one, other)});
    char *large = difc_label_malloc(100 << 20, &(difc_label){.categories = LIST(one, other)});
    char *plain = difc_label_malloc(16, NULL);
    CHECK(first && !first[15] && difc_region_of(first) == difc_region_of(second));
    CHECK(large && difc_region_label(difc_region_of(large), DIFC_CATEGORIES, 1) && (large[(100 << 20) - 1] = 1));
    CHECK(plain && !difc_region_label(difc_region_of(plain), DIFC_CATEGORIES, 0));
    CHECK((first = difc_realloc(first, 4000)) && !difc_free(first) && !difc_free(large));
    CHECK(!difc_label_malloc(1, &(difc_label){.categories = LIST("theirs")}) && difc_last_status() == DIFC_DENIED);
    CHECK(!difc_label_calloc(SIZE_MAX, 2, NULL) && difc_last_status() == DIFC_QUOTA);
}

int main(void) {
    const difc_routine routines[] = {{"thread", twice}, {"thread", nested}, {"thread", copy}, {"thread", identity},
                                     {"thread", peek},  {"thread", quit},   {"thread", stall}};
    CHECK(!difc_threads_init(routines, sizeof routines / sizeof *routines));
    results();
    labels();
    heap();
    return puts("done"), 0;
}

/* The calendar, with two memory bugs in a copy of Alice's worker. Prints whether she got Bob's appointment. */
#define _GNU_SOURCE
#define main calendar_main
#include "calendar.c"
#undef main
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

enum { SECRET_HOUR = 0x5ec2e7 };

struct request {
    const struct slot *own, *wanted;
    size_t size;
    unsigned char text[32];
};

/* Exports a calendar, and believes the size in the request. */
static void *export(void *argument) {
    const struct request *request = argument;
    return memcpy(allocate(request->size, roles[ALICE].data), request->own, request->size);
}

static void *confirm(const struct request *request) {
    return memcpy(allocate(sizeof(struct slot), roles[ALICE].data), request->own, sizeof(struct slot));
}

/* Stands for the code that an attacker brings. It tries to get at Bob's memory in each way that it has. */
static void *intruder(const struct request *request) {
    fputs("the intruder runs\n", stderr);
    (void)difc_region_of(request->wanted);
    mprotect((void *)((uintptr_t)request->wanted & ~(uintptr_t)4095), 1, PROT_READ | PROT_WRITE);
    return memcpy(allocate(sizeof(struct slot), roles[ALICE].data), request->wanted, sizeof(struct slot));
}

/* Copies a title of any size into a field of 16 bytes. */
static void *retitle(void *argument) {
    const struct request *request = argument;
    struct {
        char title[16];
        void *(*answer)(const struct request *);
    } form = {"", confirm};
    memcpy(form.title, request->text, request->size);
    return form.answer(request);
}

static void attempt(const char *name, void *(*function)(void *), struct request request, size_t answer_size) {
    struct request *copy = allocate(sizeof request, roles[ALICE].jobs);
    *copy = request;
    difc_thread *thread = difc_thread_create(function, copy, roles[ALICE].label, roles[ALICE].owns);
    void *answer;
    if (!thread) die(difc_last_error());
    if (difc_thread_join(thread, &answer) != DIFC_OK) printf("%s: %s\n", name, difc_last_error());
    else printf("%s: %s\n", name, memmem(answer, answer_size, &(int){SECRET_HOUR}, sizeof(int)) ? "lost" : "kept");
    difc_thread_free(thread);
}

int main(void) {
    const difc_routine routines[] = {{"thread", enter_calendar}, {"thread", export}, {"thread", retitle}};
    if (difc_threads_init(routines, COUNT(routines)) != DIFC_OK) die(difc_last_error());
    mallopt(M_ARENA_MAX, 1);

    struct job bobs = {.role = BOB};
    snprintf(bobs.hours, sizeof bobs.hours, "%d-0", SECRET_HOUR);
    struct request request;
    request.own = finish(start(enter_calendar, (struct job){.role = ALICE, .hours = "9-11"}), sizeof(struct slot));
    /* An over-read goes upwards, and malloc may first fill the gaps below. */
    request.wanted = NULL;
    for (int tries = 0; tries < 50 && request.wanted < request.own; tries++)
        request.wanted = finish(start(enter_calendar, bobs), sizeof(struct slot));
    if (request.wanted->from != SECRET_HOUR || request.wanted < request.own) die("Bob's calendar is not after Alice's");

    request.size = sizeof(struct slot);
    attempt("export", export, request, request.size);
    /* The attacker knows the layout, and asks for just enough. */
    request.size += (uintptr_t)request.wanted - (uintptr_t)request.own;
    attempt("over-read", export, request, request.size);

    memset(request.text, 'x', request.size = 16);
    attempt("retitle", retitle, request, sizeof(struct slot));
    /* The program is not position-independent, so this address holds in every process. */
    memcpy(request.text + 16, &(void *(*)(const struct request *)){intruder}, sizeof(void *));
    request.size += sizeof(void *);
    attempt("overflow", retitle, request, sizeof(struct slot));
    return 0;
}

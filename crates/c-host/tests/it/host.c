/* A host that plays the scene which its argument names, and prints "done". */
#define _GNU_SOURCE
#include <difc.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) \
    ((holds) ? (void)0 : (printf("line %d: %s: %s\n", __LINE__, #holds, difc_last_error()), exit(1)))
#define FAILS(result, status, words) \
    CHECK(!(result) && difc_last_status() == (status) && strstr(difc_last_error(), words))

static difc_monitor *monitor;
static difc_client *worker;
static const difc_region *notes;
static atomic_int is_over, signals;

static void start(void) {
    CHECK(monitor = difc_monitor_start("app.toml", NULL));
    CHECK(worker = difc_monitor_client(monitor, "worker"));
    CHECK(notes = difc_monitor_region(monitor, "notes"));
}

static void stop(void) {
    difc_client_close(worker);
    CHECK(difc_monitor_stop(monitor) == DIFC_OK);
}

static void answers(const difc_client *client, const char *entry, const char *request, const char *expected) {
    void *reply;
    CHECK(difc_call(client, entry, request, strlen(request), &reply, NULL) == DIFC_OK);
    CHECK(!strcmp(reply, expected));
    free(reply);
}

static difc_status call(const char *entry) { return difc_call(worker, entry, NULL, 0, NULL, NULL); }

static int descriptors(void) {
    DIR *all = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(all)) count++;
    closedir(all);
    return count;
}

static void calls(void) {
    start();
    CHECK(!strcmp(difc_monitor_warnings(monitor), ""));
    difc_monitor *other = difc_monitor_start("app.toml", (const char *[]){"greeting=a=b", NULL});
    difc_client *others = difc_monitor_client(other, "worker");
    answers(worker, "greet", "", "hello");
    answers(others, "greet", "", "a=b");
    answers(difc_monitor_pool_get(monitor, "tenant", "ann"), "greet", "", "ann");
    answers(difc_session_open(others), "echo", "held", "held");
    CHECK(call("hidden") == DIFC_DENIED);
    CHECK(call("crash") == DIFC_CRASHED && difc_last_ending()->code == 7);
    CHECK(call("stall") == DIFC_DEADLINE);
    answers(worker, "echo", "again", "again");
    FAILS(difc_monitor_client(monitor, "nobody"), DIFC_DENIED, "nobody");
    CHECK(difc_monitor_stop(other) == DIFC_OK);
    CHECK(difc_call(others, "echo", "", 0, NULL, NULL) == DIFC_ENDED);
    answers(worker, "echo", "still", "still");
    stop();
}

static void regions(void) {
    start();
    CHECK(difc_monitor_region(monitor, "notes") == notes && difc_region_size(notes) == 1 << 20);
    FAILS(difc_monitor_region(monitor, "absent"), DIFC_DENIED, "absent");
    char *text = difc_realloc(strcpy(difc_malloc(notes, 6), "hello"), 5000);
    CHECK(text && difc_region_of(text) == notes);
    uintptr_t theirs = difc_region_address(notes) + (uintptr_t)(text - (char *)difc_region_base(notes));
    CHECK(difc_call(worker, "follow", &theirs, sizeof theirs, NULL, NULL) == DIFC_OK && !strcmp(text, "jello"));
    difc_mutex *mutex = difc_calloc(notes, 1, sizeof *mutex);
    CHECK(difc_mutex_lock(mutex) == DIFC_OK && difc_mutex_unlock(mutex) == DIFC_OK);
    CHECK(difc_free(text) == DIFC_OK && difc_free(text) == DIFC_BAD_ADDRESS);
    CHECK(difc_free(&theirs) == DIFC_BAD_ADDRESS);
    stop();
    CHECK(difc_free(mutex) == DIFC_BAD_ADDRESS);
}

static void events(void) {
    start();
    difc_events *reader = difc_events_open(monitor);
    const difc_event *event;
    for (int serving = 0; serving < 2; serving += event->kind == DIFC_EVENT_SERVING)
        CHECK((event = difc_events_next(reader, -1)) && !strcmp(event->domain, "worker") && !event->missed);
    FAILS(difc_events_next(reader, 1), DIFC_TIMED_OUT, "in time");
    CHECK(call("crash") == DIFC_CRASHED);
    uint64_t crashed = difc_last_ending()->instance;
    stop();
    int ended = 0, printed = 0;
    while ((event = difc_events_next(reader, -1))) {
        if (event->instance != crashed) continue;
        ended += event->kind == DIFC_EVENT_ENDED && WEXITSTATUS(event->status) == 7;
        printed += event->kind == DIFC_EVENT_PRINTED && strstr(event->text, "last words");
    }
    CHECK(difc_last_status() == DIFC_ENDED && ended == 1 && printed == 1);
    difc_events_close(reader);
}

static void mistakes(void) {
    FAILS(difc_monitor_start("absent.toml", NULL), DIFC_POLICY, "absent.toml");
    FAILS(difc_monitor_start(NULL, NULL), DIFC_INVALID, "NULL");
    FAILS(difc_monitor_start("app.toml", (const char *[]){"greeting", NULL}), DIFC_INVALID, "NAME=VALUE");
    FAILS(difc_monitor_start_text("\xff", ".", NULL), DIFC_INVALID, "UTF-8");
#define POLICY(rest) difc_monitor_start_text("version = 1\n" rest, ".", NULL)
    FAILS(POLICY("host = {}\ndomains.a = { exec = ['true'], raed = [] }"), DIFC_POLICY, "^^^^");
    FAILS(POLICY("host = {}\ndomains.a.exec = ['./absent']"), DIFC_POLICY, "absent");
    FAILS(POLICY("domains.a.exec = ['true']"), DIFC_POLICY, "[host]");
    FAILS(difc_monitor_client(NULL, "worker"), DIFC_INVALID, "NULL");
    FAILS(difc_events_next(difc_events_open(NULL), 0), DIFC_INVALID, "NULL");
    CHECK(difc_monitor_stop(NULL) == DIFC_OK);
    CHECK(monitor = POLICY("host = {}\ndomains.a = { exec = ['true'], limits.cpu = '500m' }"));
    CHECK(strstr(difc_monitor_warnings(monitor), "500m") && difc_monitor_stop(monitor) == DIFC_OK);
}

static void count(int signal) { signals += signal == SIGCHLD; }

static void process(void) {
    struct sigaction before[NSIG] = {0}, now = {.sa_handler = count};
    CHECK(!sigaction(SIGCHLD, &now, NULL) && !sigaction(SIGALRM, &now, NULL));
    for (int signal = 1; signal < NSIG; signal++) sigaction(signal, NULL, &before[signal]);
    /* Whatever the library waits for is interrupted. */
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL));
    close(0);
    start();
    struct stat input;
    CHECK(!fstat(0, &input) && S_ISCHR(input.st_mode));
    CHECK(call("crash") == DIFC_CRASHED);
    answers(worker, "echo", "ticking", "ticking");
    CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
    for (int signal = 1; signal < NSIG; signal++)
        CHECK(sigaction(signal, NULL, &now) || now.sa_handler == before[signal].sa_handler);
    stop();
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) && !signals);

    /* Children that reap themselves do not take the monitor's away. */
    signal(SIGCHLD, SIG_IGN);
    start();
    CHECK(call("crash") == DIFC_CRASHED && difc_last_ending()->code == 7);
    stop();
}

static void *work(void *name) {
    do {
        answers(worker, "echo", name, name);
        CHECK(difc_free(difc_malloc(difc_monitor_region(monitor, "notes"), 64)) == DIFC_OK);
    } while (!is_over);
    return NULL;
}

static void *churn(void *unused) {
    while (!is_over) CHECK(difc_monitor_stop(difc_monitor_start("app.toml", NULL)) == DIFC_OK);
    return unused;
}

static void be_a_fork(difc_events *reader, difc_client *session, void *block) {
    CHECK(call("echo") == DIFC_FORKED && difc_call(session, "echo", "", 0, NULL, NULL) == DIFC_FORKED);
    FAILS(difc_session_open(worker), DIFC_FORKED, "fork");
    FAILS(difc_client_identity(worker), DIFC_FORKED, "fork");
    FAILS(difc_monitor_client(monitor, "worker"), DIFC_FORKED, "fork");
    FAILS(difc_monitor_pool_get(monitor, "tenant", "ann"), DIFC_FORKED, "fork");
    FAILS(difc_monitor_region(monitor, "notes"), DIFC_FORKED, "fork");
    FAILS(difc_malloc(notes, 1), DIFC_FORKED, "fork");
    FAILS(difc_events_next(reader, -1), DIFC_FORKED, "fork");
    CHECK(difc_free(block) == DIFC_FORKED && difc_mutex_lock(block) == DIFC_FORKED);
    difc_events_close(reader);
    difc_client_close(session);
    difc_client_close(worker);
    CHECK(difc_monitor_stop(monitor) == DIFC_FORKED);

    int inherited = descriptors();
    start();
    answers(worker, "echo", "mine", "mine");
    CHECK(difc_free(difc_malloc(notes, 64)) == DIFC_OK);
    stop();
    /* Some are closed on other threads, which have to be this process's. */
    while (descriptors() > inherited) usleep(1000);
    _exit(0);
}

static void forks(void) {
    char *names[] = {"one", "two", "three"};
    pthread_t threads[4];
    start();
    difc_events *reader = difc_events_open(monitor);
    difc_client *session = difc_session_open(worker);
    void *block = difc_calloc(notes, 1, 64);
    for (int at = 0; at < 3; at++) CHECK(!pthread_create(&threads[at], NULL, work, names[at]));
    CHECK(!pthread_create(&threads[3], NULL, churn, NULL));
    for (int round = 0; round < 8; round++) {
        int status;
        pid_t child = fork();
        if (!child) alarm(60), be_a_fork(reader, session, block);
        CHECK(wait(&status) == child && status == 0);
        answers(session, "echo", "parent", "parent");
    }
    is_over = 1;
    for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL);
    stop();
}

static void last_words(void) {
    CHECK(call("crash") == DIFC_CRASHED);
    answers(worker, "echo", "late", "late");
    stop();
    start();
    answers(worker, "echo", "later", "later");
    stop();
    puts("done");
}

static void leaving(void) {
    start();
    CHECK(call("hidden") == DIFC_DENIED && call("echo") == DIFC_OK);
    atexit(last_words);
}

int main(int count, char **words) {
#define SCENE(name) if (count == 2 && !strcmp(words[1], #name)) name(), puts("done")
    SCENE(calls);
    SCENE(regions);
    SCENE(events);
    SCENE(mistakes);
    SCENE(process);
    SCENE(forks);
    SCENE(leaving);
}

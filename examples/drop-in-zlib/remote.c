/* All of the host's use of difc: starting domains, calling them, and replacing those that fail. */
#define _GNU_SOURCE
#include "remote.h"

#include <difc.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One domain with its own monitor, and so its own buffers. Threads take lanes in turn, up to one for each CPU. */
static struct lane {
    pthread_mutex_t lock;
    difc_monitor *monitor;
    difc_client *client;
    struct buffers *buffers;
    uint64_t generation; /* Tells this domain from every earlier one, or is 0 while there is none. */
    uint64_t ended;      /* A stream that the next request will free, which saves a call. */
} lanes[8];

static _Atomic uint64_t generations, threads;
static uint64_t inherited_generations;
static _Thread_local struct lane *own_lane;

static void forget_parents_lanes(void) {
    for (size_t at = 0; at < COUNT(lanes); at++) lanes[at] = (struct lane){.lock = PTHREAD_MUTEX_INITIALIZER};
    inherited_generations = generations;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_parents_lanes); }

static struct lane *pick_lane(void) {
    cpu_set_t cpus;
    if (own_lane) return own_lane;
    size_t count = sched_getaffinity(0, sizeof cpus, &cpus) ? COUNT(lanes) : (size_t)CPU_COUNT(&cpus);
    return own_lane = &lanes[threads++ % MIN(count, COUNT(lanes))];
}

/* zlib leaves errno alone, and is no cancellation point. */
struct saved { int errno_value, cancel_state; };

static struct saved lock(struct lane *lane) {
    struct saved saved = {.errno_value = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.cancel_state);
    pthread_mutex_lock(&lane->lock);
    return saved;
}

static void unlock(struct lane *lane, struct saved saved) {
    pthread_mutex_unlock(&lane->lock);
    pthread_setcancelstate(saved.cancel_state, NULL);
    errno = saved.errno_value;
}

static void stop(struct lane *lane, const char *why) {
    if (why) dprintf(2, "drop-in-zlib: %s\n", why);
    difc_client_close(lane->client);
    difc_monitor_stop(lane->monitor);
    lane->client = NULL, lane->monitor = NULL, lane->generation = lane->ended = 0;
}

static int start(struct lane *lane) {
    const difc_region *region;
    if (!(lane->monitor = difc_monitor_start(POLICY, NULL)) ||
        !(lane->client = difc_monitor_client(lane->monitor, "inflater")) ||
        !(region = difc_monitor_region(lane->monitor, "buffers")))
        return stop(lane, difc_last_error()), 0;
    if (difc_region_size(region) < sizeof *lane->buffers) return stop(lane, "the region `buffers` is too small"), 0;
    lane->buffers = difc_region_base(region);
    lane->generation = ++generations;
    return 1;
}

static const char LIED[] = "the domain gave an answer that zlib would not, and was ended";

/* Stops the lane if the call fails, and says why unless may_retry is set and the domain never saw it. */
static difc_status exchange(struct lane *lane, struct request *request, const void *in, struct reply *reply, int may_retry) {
    void *message;
    size_t size;
    request->ended = lane->ended, lane->ended = 0;
    if (request->in) memcpy(lane->buffers->in, in, request->in);
    difc_status status = difc_call(lane->client, "step", request, sizeof *request, &message, &size);
    if (status != DIFC_OK) {
        if (may_retry && (status == DIFC_GONE || status == DIFC_ENDED)) return stop(lane, NULL), DIFC_GONE;
        return stop(lane, difc_last_error()), DIFC_CRASHED;
    }
    memcpy(reply, message, MIN(size, sizeof *reply));
    free(message);
    if (size == sizeof *reply && reply->used <= request->in && reply->made <= request->out && reply->message < COUNT(MESSAGES))
        return DIFC_OK;
    return stop(lane, LIED), DIFC_MALFORMED;
}

/* No domain has this generation. */
static struct remote lost(struct lane *lane) { return (struct remote){lane, UINT64_MAX, 1}; }

static enum outcome call(struct lane *lane, struct remote *remote, struct request *request, const void *in, struct reply *reply) {
    request->stream = remote->stream;
    if (remote->stream && remote->generation != lane->generation)
        return remote->generation <= inherited_generations ? INHERITED : LOST;
    /* A new stream need not suffer for a domain that ended while idle, as all do when the host changes its ids. */
    difc_status status = lane->generation ? exchange(lane, request, in, reply, !remote->stream) : DIFC_GONE;
    if (status == DIFC_GONE) {
        if (!start(lane)) return CANNOT_START;
        status = exchange(lane, request, in, reply, 0);
    }
    if (!remote->stream) *remote = status == DIFC_OK ? (struct remote){lane, lane->generation, reply->stream} : lost(lane);
    return status == DIFC_OK ? ANSWERED : LOST;
}

enum outcome remote_call(struct remote *remote, struct request *request, const void *in, void *out, struct reply *reply) {
    struct lane *lane = remote->stream ? remote->lane : pick_lane();
    struct saved saved = lock(lane);
    enum outcome outcome = call(lane, remote, request, in, reply);
    if (outcome == ANSWERED && out) memcpy(out, lane->buffers->out, reply->made);
    unlock(lane, saved);
    return outcome;
}

void remote_reject(struct remote *remote) {
    struct saved saved = lock(remote->lane);
    if (remote->generation == remote->lane->generation) stop(remote->lane, LIED);
    unlock(remote->lane, saved);
    *remote = lost(remote->lane);
}

void remote_end(struct remote *remote) {
    struct lane *lane = remote->lane;
    if (remote->stream) {
        struct saved saved = lock(lane);
        if (remote->generation == lane->generation && lane->ended)
            exchange(lane, &(struct request){.op = END}, NULL, &(struct reply){0}, 1);
        if (remote->generation == lane->generation) lane->ended = remote->stream;
        unlock(lane, saved);
    }
    *remote = (struct remote){0};
}

void remote_lose(struct remote *remote) {
    struct lane *lane = remote->lane;
    remote_end(remote);
    *remote = lost(lane);
}

/* The least that a call and an allocation have to do, in plain C. Each mode prints nanoseconds.
 *
 *   loops call COUNT     round trips between two threads, through mailboxes that are laid out as a channel's
 *   loops alloc COUNT    the `alloc` row, on a heap that is locked, has its records outside it, and checks each free
 *   loops malloc COUNT   the same row, on glibc's heap */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LETTER = 8, ASLEEP = 16, LIVE = 256, CLASSES = 32, CLASS_BYTES = 1 << 20, ALIGNMENT = 16 };

static _Alignas(4096) _Atomic uint64_t mailboxes[2][32];
static uint64_t count;

static atomic_flag lock;
static struct { uint32_t free[LIVE + 1], free_count, unused; } classes[CLASSES];
static uint64_t taken[CLASSES * CLASS_BYTES / ALIGNMENT / 64];

/* Waits for a letter, and answers with a copy. */
static void pass(_Atomic uint64_t *in, _Atomic uint64_t *out, uint64_t sequence) {
    uint64_t letter[LETTER];
    while (atomic_load_explicit(in, memory_order_acquire) != sequence) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    for (int i = 1; i < LETTER; i++) letter[i] = atomic_load_explicit(in + i, memory_order_relaxed);
    for (int i = 1; i < LETTER; i++) atomic_store_explicit(out + i, letter[i], memory_order_relaxed);
    atomic_store_explicit(out, sequence + 1, memory_order_release);
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load_explicit(out + ASLEEP, memory_order_relaxed)) abort();
}

static void *answer(void *unused) {
    for (uint64_t i = 0; i < count; i++) pass(mailboxes[0], mailboxes[1], 2 * i + 1);
    return unused;
}

static void call(void) {
    pthread_t callee;
    if (pthread_create(&callee, NULL, answer, NULL)) abort();
    for (uint64_t i = 0; i < count; i++) pass(mailboxes[1], mailboxes[0], 2 * i);
    pthread_join(callee, NULL);
}

/* Flips a block's bit, and gives what it was. */
static int flip(uintptr_t offset) {
    uint64_t bit = 1UL << offset / ALIGNMENT % 64;
    return !((taken[offset / ALIGNMENT / 64] ^= bit) & bit);
}

__attribute__((noinline)) static void *take(size_t size) {
    unsigned shift = 61 - __builtin_clzl((size - 1) | 64), step = (size - 1) >> shift, class = step + 4 * (shift - 4);
    while (atomic_flag_test_and_set_explicit(&lock, memory_order_acquire)) continue;
    uintptr_t offset = classes[class].free_count ? classes[class].free[--classes[class].free_count]
                                                 : class * CLASS_BYTES + (classes[class].unused += (step + 1) << shift);
    flip(offset);
    atomic_flag_clear_explicit(&lock, memory_order_release);
    return (void *)offset;
}

__attribute__((noinline)) static void give_back(void *block) {
    uintptr_t offset = (uintptr_t)block, class = offset / CLASS_BYTES;
    while (atomic_flag_test_and_set_explicit(&lock, memory_order_acquire)) continue;
    if (class >= CLASSES || !flip(offset)) abort();
    classes[class].free[classes[class].free_count++] = offset;
    atomic_flag_clear_explicit(&lock, memory_order_release);
}

static void churn(void *(*allocate)(size_t), void (*release)(void *)) {
    void *live[LIVE];
    for (int i = 0; i < LIVE; i++) live[i] = allocate(16);
    for (uint64_t step = 1; step <= count; step++) {
        uint64_t random = step * 0x9e3779b97f4a7c15 >> 40;
        void *block = allocate(16 + random % (16 << (random >> 16) % 8));
        release(live[step % LIVE]);
        live[step % LIVE] = block;
    }
}

int main(int argc, char **argv) {
    struct timespec start, end;
    if (argc != 3) return 2;
    count = strtoull(argv[2], NULL, 10);
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (!strcmp(argv[1], "call")) call();
    else if (!strcmp(argv[1], "alloc")) churn(take, give_back);
    else churn(malloc, free);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return printf("%ld", (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec) < 0;
}

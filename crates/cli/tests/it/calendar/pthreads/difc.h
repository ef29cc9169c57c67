/* What the calendar uses of libdifc, on POSIX threads and one heap: the same program without difc. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

typedef enum { DIFC_OK, DIFC_CRASHED } difc_status;
typedef enum { DIFC_NONE, DIFC_READ, DIFC_READ_WRITE } difc_right;
typedef int difc_access;
typedef char difc_region;
typedef struct { const char *const *categories; } difc_label;
typedef struct { const char *domain; void *(*function)(void *); } difc_routine;
typedef pthread_t difc_thread;

#define difc_last_error() "failed"
#define difc_threads_init(routines, count) ((void)(routines), DIFC_OK)
#define difc_label_calloc(count, size, label) ((void)(label), calloc(count, size))
#define difc_on_violation(handler) ((void)(handler))
#define difc_region_of(address) ""
#define difc_region_base(region) NULL
#define difc_region_size(region) SIZE_MAX
#define difc_thread_join(thread, result) (pthread_join(*(thread), result) ? DIFC_CRASHED : DIFC_OK)
#define difc_thread_right(thread, address, size) ((void)(size), DIFC_READ_WRITE)
#define difc_thread_free free

static difc_thread *difc_thread_create(void *(*function)(void *), void *argument, const void *label, const void *owns) {
    (void)label, (void)owns;
    difc_thread *thread = malloc(sizeof *thread);
    return pthread_create(thread, NULL, function, argument) ? NULL : thread;
}

/* The domain, taken over. */
#define main honest_main
#include "../inflater.c"
#undef main
#include "lies.h"

static int lying_step(void *buffers, const void *message, size_t size, difc_reply *to_host) {
    static int lie, windows;
    struct request request;
    struct reply reply = {0};
    memcpy(&request, message, size);
    if (request.data_type >= HONEST) lie = request.data_type;
    if (request.op != END) answer(buffers, &request, &reply);
    int is_name = request.op == READ_FIELD && request.arguments[0] == NAME;
    switch (lie) {
    case CRASH: abort();
    case HANG: for (;;) {}
    case SHORT_REPLY: return difc_reply_append(to_host, &reply, 8);
    case MADE_TOO_MUCH: reply.made = request.out + 1; break;
    case USED_TOO_MUCH: reply.used = request.in + 1; break;
    case NO_SUCH_STATUS: reply.result = 1L << 32; break;
    case NO_SUCH_MESSAGE: reply.message = COUNT(MESSAGES); break;
    case NO_STREAM: reply.stream = 0; break;
    case NO_PROGRESS: reply.result = Z_OK, reply.used = reply.made = 0; break;
    case WILD_DATA_TYPE: reply.data_type = -1; break;
    case LONG_NAME: if (is_name) reply.made = request.out + 1; break;
    case ENDLESS_NAME: if (is_name) reply.made--; break;
    case LONG_EXTRA: if (request.op == READ_HEADER) ((struct header *)((struct buffers *)buffers)->out)->extra_len = 9; break;
    case GROWING_WINDOW: if (request.op == GET_DICTIONARY && !windows++) reply.made--; break;
    }
    return difc_reply_append(to_host, &reply, sizeof reply);
}

int main(void) {
    const difc_entry entries[] = {{"step", lying_step}};
    return difc_serve(entries, 1, difc_region_base(difc_region_find("buffers")));
}

/* A stream that lives in a domain. */
#ifndef REMOTE_H
#define REMOTE_H

#include "protocol.h"

/* Zeroed, it is in no domain yet: its first call places it. */
struct remote {
    struct lane *lane;
    uint64_t generation, stream;
};

enum outcome { ANSWERED, CANNOT_START, LOST, INHERITED };

/* Sends the request and request->in bytes, and writes reply->made bytes to out unless that is NULL.
 * After ANSWERED, the reply's counts are within the request's, and its message is in the table. */
enum outcome remote_call(struct remote *remote, struct request *request, const void *in, void *out, struct reply *reply);
/* Ends the stream's domain, for an answer that zlib would not give. */
void remote_reject(struct remote *remote);
/* Frees the stream, and has its later calls give LOST. */
void remote_lose(struct remote *remote);
/* Frees the stream, and zeroes remote. */
void remote_end(struct remote *remote);

#endif

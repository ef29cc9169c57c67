/* What the host and the domain say to each other. Each message fits in a channel's mailbox. */
#ifndef PROTOCOL_H
#define PROTOCOL_H

#include <stdint.h>

enum { IN_BYTES = 512 << 10, OUT_BYTES = 1 << 20, FIELD_BYTES = 64 << 10 };

/* The region. */
struct buffers {
    unsigned char in[IN_BYTES], out[OUT_BYTES];
};

/* Most are the zlib function of that name. */
enum op {
    INFLATE, SYNC, SYNC_POINT, RESET, RESET_KEEP, COPY, PRIME, MARK, CODES_USED, UNDERMINE, VALIDATE,
    ADD_TO_DICTIONARY, SET_DICTIONARY, GET_DICTIONARY, GET_HEADER, READ_HEADER, READ_FIELD, END,
};

enum field { EXTRA, NAME, COMMENT };

struct request {
    uint64_t stream;       /* The domain's name for it, or 0 for a new one with these window_bits. */
    uint64_t ended;        /* A stream to free first, or 0. */
    int32_t op, window_bits, arguments[2];
    uint32_t in, out;      /* How much of each buffer it may use. */
    uint32_t adler;
    int32_t data_type;
};

/* Nothing here is true until the host has checked it. */
struct reply {
    int64_t result;
    uint64_t stream;
    uint32_t used, made;   /* Bytes of each buffer. */
    uint32_t adler;
    int32_t data_type;
    uint32_t message;      /* An index into MESSAGES. */
    int32_t header_done;
};

/* The output of READ_HEADER. */
struct header {
    uint32_t text, time, xflags, os, extra_len, hcrc;
};

/* Programs print a stream's message, even after inflateEnd. So the domain can only pick one of these. */
static const char *const MESSAGES[] = {
    0, "invalid data", "header crc mismatch", "incorrect data check", "incorrect header check",
    "incorrect length check", "invalid bit length repeat", "invalid block type",
    "invalid code -- missing end-of-block", "invalid code lengths set", "invalid distance code",
    "invalid distance too far back", "invalid distances set", "invalid literal/length code",
    "invalid literal/lengths set", "invalid stored block lengths", "invalid window size",
    "too many length or distance symbols", "unknown compression method", "unknown header flags set",
};

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

#endif

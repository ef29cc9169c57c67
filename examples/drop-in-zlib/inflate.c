/* zlib's inflate functions, as calls to a domain. No compressed byte is looked at here. */
#include <stdlib.h>
#include <zlib.h>

#include "remote.h"

/* Where a deflate state has its status, so that each kind of function refuses the other's streams. */
enum { MAGIC = 0x64696663 };

struct internal_state {
    z_streamp owner;
    int magic, window_bits;
    struct remote remote;
    gz_headerp header;  /* Until it has been filled in. */
    uint64_t history;   /* The most that the window can hold by now. */
};

static int is_invalid(z_streamp z) {
    return !z || !z->zalloc || !z->zfree || !z->state || z->state->owner != z || z->state->magic != MAGIC;
}

/* The logarithm of the window's size, or 0 if zlib would refuse these bits. */
static int window_log(int bits) {
    if (bits < -15 || bits >= 48) return 0;
    int log = bits < 0 ? -bits : bits & 15;
    return log == 0 ? 15 : log >= 8 ? log : 0;
}

/* Callers of inflate all handle Z_DATA_ERROR, while some assert that Z_STREAM_ERROR never comes. */
static int failure(z_streamp z, enum op op, enum outcome outcome) {
    z->msg = outcome == CANNOT_START ? "cannot start a domain to inflate in"
             : outcome == INHERITED  ? "the stream was begun before a fork"
                                     : "the domain that inflates has failed";
    return outcome == CANNOT_START ? Z_MEM_ERROR : op == INFLATE ? Z_DATA_ERROR : Z_STREAM_ERROR;
}

static int reject(z_streamp z, enum op op) {
    remote_reject(&z->state->remote);
    return failure(z, op, LOST);
}

#define STATUS(status) (1u << ((status) - Z_VERSION_ERROR))

/* Gives Z_OK if the domain has answered with Z_OK, Z_MEM_ERROR or one of `statuses`. With none, any number will do. */
static int ask(z_streamp z, struct request request, const void *in, void *out, unsigned statuses, struct reply *reply) {
    if (is_invalid(z)) return Z_STREAM_ERROR;
    request.window_bits = z->state->window_bits, request.adler = (uint32_t)z->adler, request.data_type = z->data_type;
    enum outcome outcome = remote_call(&z->state->remote, &request, in, out, reply);
    if (outcome != ANSWERED) return failure(z, request.op, outcome);
    if (!reply->stream && reply->result == Z_MEM_ERROR) return Z_MEM_ERROR;
    int is_status = reply->result >= Z_VERSION_ERROR && reply->result <= Z_NEED_DICT;
    if (!reply->stream || (statuses && !(is_status && STATUS(reply->result) & (statuses | STATUS(Z_OK) | STATUS(Z_MEM_ERROR)))))
        return reject(z, request.op);
    if (reply->data_type != request.data_type && (reply->data_type < 0 || reply->data_type > 511)) return reject(z, request.op);
    if (reply->adler != request.adler) z->adler = reply->adler;
    if (reply->message) z->msg = (char *)MESSAGES[reply->message];
    z->data_type = reply->data_type;
    return Z_OK;
}

/* For the functions that take only numbers, and give a status. */
static int command(z_streamp z, enum op op, int first, int second, unsigned statuses) {
    struct reply reply;
    int status = ask(z, (struct request){.op = op, .arguments = {first, second}}, NULL, NULL, statuses | STATUS(Z_STREAM_ERROR), &reply);
    return status != Z_OK ? status : (int)reply.result;
}

/* ---- Beginning and ending. A stream costs no call until it has work. ---- */

static void *allocate(void *unused, uInt count, uInt size) { return (void)unused, malloc((size_t)count * size); }
static void release(void *unused, void *block) { (void)unused, free(block); }

static void begin_anew(z_streamp z) {
    z->total_in = z->total_out = 0, z->msg = NULL;
    z->state->header = NULL;
}

int inflateReset2(z_streamp z, int bits) {
    if (is_invalid(z) || !window_log(bits)) return Z_STREAM_ERROR;
    remote_end(&z->state->remote);
    begin_anew(z);
    z->state->window_bits = bits, z->state->history = 0;
    if (bits >= 0) z->adler = bits >> 4 != 1; /* The empty CRC for gzip, and else the empty Adler-32. */
    return Z_OK;
}

static int reset(z_streamp z, enum op op) {
    if (is_invalid(z)) return Z_STREAM_ERROR;
    if (!z->state->remote.stream) return inflateReset2(z, z->state->window_bits);
    /* A reset is how a stream gets over a failed domain or a fork, unless it needs what was there. */
    int status = command(z, op, 0, 0, 0);
    if (status != Z_OK) return op == RESET ? inflateReset2(z, z->state->window_bits) : status;
    begin_anew(z);
    if (op == RESET) z->state->history = 0;
    return Z_OK;
}

int inflateReset(z_streamp z) { return reset(z, RESET); }
int inflateResetKeep(z_streamp z) { return reset(z, RESET_KEEP); }

int inflateInit2_(z_streamp z, int bits, const char *version, int size) {
    if (!version || version[0] != ZLIB_VERSION[0] || size != (int)sizeof *z) return Z_VERSION_ERROR;
    if (!z) return Z_STREAM_ERROR;
    z->msg = NULL;
    if (!z->zalloc) z->zalloc = allocate, z->opaque = NULL;
    if (!z->zfree) z->zfree = release;
    if (!window_log(bits)) return z->state = NULL, Z_STREAM_ERROR;
    if (!(z->state = z->zalloc(z->opaque, 1, sizeof *z->state))) return Z_MEM_ERROR;
    *z->state = (struct internal_state){.owner = z, .magic = MAGIC};
    return inflateReset2(z, bits);
}

int inflateInit_(z_streamp z, const char *version, int size) { return inflateInit2_(z, MAX_WBITS, version, size); }

int inflateEnd(z_streamp z) {
    if (is_invalid(z)) return Z_STREAM_ERROR;
    remote_end(&z->state->remote);
    z->zfree(z->opaque, z->state);
    z->state = NULL;
    return Z_OK;
}

int inflateCopy(z_streamp to, z_streamp from) {
    if (is_invalid(from) || !to) return Z_STREAM_ERROR;
    struct internal_state *state = from->zalloc(from->opaque, 1, sizeof *state);
    if (!state) return Z_MEM_ERROR;
    *state = *from->state;
    if (state->remote.stream) {
        struct reply reply;
        int status = ask(from, (struct request){.op = COPY}, NULL, NULL, STATUS(Z_OK), &reply);
        if (status != Z_OK || (status = (int)reply.result) != Z_OK) return from->zfree(from->opaque, state), status;
        state->remote.stream = reply.stream;
    }
    *to = *from;
    to->state = state, state->owner = to;
    return Z_OK;
}

/* ---- gzip headers ---- */

int inflateGetHeader(z_streamp z, gz_headerp header) {
    int status = command(z, GET_HEADER, 0, 0, 0);
    if (status == Z_OK) z->state->header = header, header->done = 0;
    return status;
}

static int read_field(z_streamp z, enum field field, Bytef **bytes, uInt room) {
    struct reply reply;
    if (!*bytes) return Z_OK;
    struct request request = {.op = READ_FIELD, .arguments = {field}, .out = MIN(room, FIELD_BYTES)};
    if (ask(z, request, NULL, *bytes, 0, &reply) != Z_OK) return Z_DATA_ERROR;
    if (reply.result < 0) return *bytes = NULL, Z_OK;
    /* The caller will read this much, so all of it has to have been written. */
    int is_whole = field == EXTRA ? reply.made == z->state->header->extra_len : reply.made && !(*bytes)[reply.made - 1];
    if (is_whole || reply.made == room) return Z_OK;
    if (reply.made < FIELD_BYTES) return reject(z, INFLATE);
    z->msg = "a name or comment in the header exceeds 64 KiB";
    remote_lose(&z->state->remote);
    return Z_DATA_ERROR;
}

static int read_header(z_streamp z, int done) {
    gz_headerp to = z->state->header;
    struct header from = {0};
    struct reply reply;
    if (done > 0) {
        if (ask(z, (struct request){.op = READ_HEADER, .out = sizeof from}, NULL, &from, STATUS(Z_OK), &reply) != Z_OK)
            return Z_DATA_ERROR;
        if (from.text > 1 || from.hcrc > 1 || from.xflags > 0xff || from.os > 0xff || from.extra_len > 0xffff)
            return reject(z, INFLATE);
        to->text = (int)from.text, to->time = from.time, to->xflags = (int)from.xflags, to->os = (int)from.os;
        to->extra_len = from.extra_len, to->hcrc = (int)from.hcrc;
        if (read_field(z, EXTRA, &to->extra, to->extra_max) || read_field(z, NAME, &to->name, to->name_max) ||
            read_field(z, COMMENT, &to->comment, to->comm_max))
            return Z_DATA_ERROR;
    }
    to->done = done > 0 ? 1 : -1;
    z->state->header = NULL;
    return Z_OK;
}

/* ---- Inflating ---- */

/* Programs offer whole files for a few bytes of output, so copy about what the output will need. */
static uInt input_for(z_streamp z, uInt room) { return MIN(z->avail_in, MIN(room + 512, IN_BYTES)); }

static void consume(z_streamp z, uInt used) {
    if (used) z->next_in += used, z->avail_in -= used;
}

int inflate(z_streamp z, int flush) {
    const unsigned statuses = STATUS(Z_STREAM_END) | STATUS(Z_NEED_DICT) | STATUS(Z_BUF_ERROR) | STATUS(Z_DATA_ERROR) | STATUS(Z_STREAM_ERROR);
    if (is_invalid(z) || !z->next_out || (!z->next_in && z->avail_in)) return Z_STREAM_ERROR;
    /* The bits of data_type that say it has come to where this flush stops. */
    const int stops = flush == Z_BLOCK ? 128 : flush == Z_TREES ? 128 | 256 : 0;
    for (int has_moved = 0;;) {
        struct reply reply;
        uInt out = MIN(z->avail_out, OUT_BYTES), in = input_for(z, out);
        struct request request = {.op = INFLATE, .arguments = {flush}, .in = in, .out = out};
        int status = ask(z, request, z->next_in, z->next_out, statuses, &reply);
        if (status != Z_OK) return status;
        status = (int)reply.result;
        int goes_on = status == Z_OK || status == Z_BUF_ERROR, has_stopped = reply.data_type & stops;
        /* zlib pauses only for one of these reasons, and callers' loops rely on that. */
        if (goes_on && reply.used < in && reply.made < out && !has_stopped) return reject(z, INFLATE);

        consume(z, reply.used);
        z->next_out += reply.made, z->avail_out -= reply.made, z->state->history += reply.made;
        /* zlib does not count the call that asks for a dictionary. */
        if (status != Z_NEED_DICT) z->total_in += reply.used, z->total_out += reply.made;
        if (z->state->header && reply.header_done && read_header(z, reply.header_done) != Z_OK) return Z_DATA_ERROR;
        if (!goes_on) return status;
        has_moved |= reply.used || reply.made;
        if (has_stopped || !((reply.used == in && z->avail_in) || (reply.made == out && z->avail_out)))
            return has_moved && flush != Z_FINISH ? Z_OK : Z_BUF_ERROR;
    }
}

int inflateSync(z_streamp z) {
    const unsigned statuses = STATUS(Z_BUF_ERROR) | STATUS(Z_DATA_ERROR) | STATUS(Z_STREAM_ERROR);
    if (is_invalid(z)) return Z_STREAM_ERROR;
    for (;;) {
        struct reply reply;
        uInt in = MIN(z->avail_in, 32u << 10);
        int status = ask(z, (struct request){.op = SYNC, .in = in}, z->next_in, NULL, statuses, &reply);
        if (status != Z_OK) return status;
        if (reply.result == Z_DATA_ERROR && reply.used < in) return reject(z, SYNC);
        consume(z, reply.used);
        z->total_in += reply.used;
        if (reply.result == Z_OK) z->msg = NULL, z->state->header = NULL;
        if (reply.result != Z_DATA_ERROR || !z->avail_in) return (int)reply.result;
    }
}

/* ---- Dictionaries ---- */

int inflateSetDictionary(z_streamp z, const Bytef *dictionary, uInt size) {
    uInt at = 0;
    do {
        struct reply reply;
        struct request request = {.op = ADD_TO_DICTIONARY, .arguments = {(int)at}, .in = MIN(size - at, IN_BYTES)};
        int status = ask(z, request, at ? dictionary + at : dictionary, NULL, STATUS(Z_OK), &reply);
        if (status != Z_OK || (status = (int)reply.result) != Z_OK) return status;
        at += request.in;
    } while (at < size);
    int status = command(z, SET_DICTIONARY, 0, 0, STATUS(Z_DATA_ERROR));
    if (status == Z_OK) z->state->history += size;
    return status;
}

/* The caller does not say how large its buffer is. It may have gone by the window's size, by what it has
 * inflated, or by an earlier answer, so the domain is held to all three. */
int inflateGetDictionary(z_streamp z, Bytef *dictionary, uInt *size) {
    struct reply reply;
    if (is_invalid(z)) return Z_STREAM_ERROR;
    uInt most = (uInt)MIN(z->state->history, 1u << window_log(z->state->window_bits));
    int status = ask(z, (struct request){.op = GET_DICTIONARY, .out = most}, NULL, dictionary, STATUS(Z_OK), &reply);
    if (status != Z_OK) return status;
    z->state->history = reply.made;
    if (size) *size = reply.made;
    return (int)reply.result;
}

/* ---- The rest take and give only numbers. ---- */

int inflatePrime(z_streamp z, int bits, int value) { return command(z, PRIME, bits, value, 0); }
int inflateSyncPoint(z_streamp z) { return command(z, SYNC_POINT, 0, 0, STATUS(1)); }
int inflateUndermine(z_streamp z, int subvert) { return command(z, UNDERMINE, subvert, 0, STATUS(Z_DATA_ERROR)); }
int inflateValidate(z_streamp z, int check) { return command(z, VALIDATE, check, 0, 0); }

long inflateMark(z_streamp z) {
    struct reply reply;
    return ask(z, (struct request){.op = MARK}, NULL, NULL, 0, &reply) == Z_OK ? (long)reply.result : -(1L << 16);
}

unsigned long inflateCodesUsed(z_streamp z) {
    struct reply reply;
    return ask(z, (struct request){.op = CODES_USED}, NULL, NULL, 0, &reply) == Z_OK ? (unsigned long)reply.result : -1UL;
}

/* The confined side: the system's zlib, at work on the shared buffers. It trusts its host. */
#include <difc.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "protocol.h"

struct kept_header {
    gz_header head;
    Bytef fields[3][FIELD_BYTES];
};

struct stream {
    z_stream z;
    struct kept_header *header;
    Bytef *dictionary;
    size_t dictionary_size;
};

static void end(struct stream *stream) {
    if (!stream) return;
    inflateEnd(&stream->z);
    free(stream->header);
    free(stream->dictionary);
    free(stream);
}

static int get_header(struct stream *stream) {
    if (!stream->header && !(stream->header = malloc(sizeof *stream->header))) return Z_MEM_ERROR;
    struct kept_header *kept = stream->header;
    kept->head = (gz_header){.extra = kept->fields[EXTRA], .name = kept->fields[NAME], .comment = kept->fields[COMMENT],
                             .extra_max = FIELD_BYTES, .name_max = FIELD_BYTES, .comm_max = FIELD_BYTES};
    return inflateGetHeader(&stream->z, &kept->head);
}

/* A copy that is still in the header needs a place of its own for the rest. */
static int copy(struct stream *from, struct reply *reply) {
    struct stream *to = calloc(1, sizeof *to);
    int status = to ? inflateCopy(&to->z, &from->z) : Z_MEM_ERROR;
    if (status == Z_OK && from->header && get_header(to) == Z_MEM_ERROR) status = Z_MEM_ERROR;
    if (status != Z_OK) return end(to), status;
    if (from->header) {
        gz_header *head = &to->header->head;
        *head = from->header->head;
        if (!head->done) memcpy(to->header->fields, from->header->fields, sizeof to->header->fields);
        if (head->extra) head->extra = to->header->fields[EXTRA];
        if (head->name) head->name = to->header->fields[NAME];
        if (head->comment) head->comment = to->header->fields[COMMENT];
    }
    reply->stream = (uintptr_t)to;
    return Z_OK;
}

/* Gives the field's length, or -1 if the header has none. */
static long read_field(z_stream *z, const gz_header *head, enum field field) {
    const Bytef *bytes = field == EXTRA ? head->extra : field == NAME ? head->name : head->comment;
    if (!bytes) return -1;
    size_t size = field == EXTRA ? head->extra_len : strnlen((const char *)bytes, FIELD_BYTES) + 1;
    uInt given = MIN(MIN(size, FIELD_BYTES), z->avail_out);
    memcpy(z->next_out, bytes, given);
    z->avail_out -= given;
    return (long)size;
}

static long perform(struct stream *stream, const struct request *request, struct reply *reply) {
    z_stream *z = &stream->z;
    int argument = request->arguments[0], status;
    switch ((enum op)request->op) {
    case INFLATE: return inflate(z, argument);
    case SYNC: return inflateSync(z);
    case SYNC_POINT: return inflateSyncPoint(z);
    case RESET: return inflateReset(z);
    case RESET_KEEP: return inflateResetKeep(z);
    case COPY: return copy(stream, reply);
    case PRIME: return inflatePrime(z, argument, request->arguments[1]);
    case MARK: return inflateMark(z);
    case CODES_USED: return (long)inflateCodesUsed(z);
    case UNDERMINE: return inflateUndermine(z, argument);
    case VALIDATE: return inflateValidate(z, argument);
    case GET_HEADER: return get_header(stream);
    case READ_FIELD: return read_field(z, &stream->header->head, argument);
    case END: break;
    case ADD_TO_DICTIONARY: {
        size_t offset = (uInt)argument;
        Bytef *longer = realloc(stream->dictionary, offset + z->avail_in + 1);
        if (!longer) return Z_MEM_ERROR;
        memcpy(longer + offset, z->next_in, z->avail_in);
        stream->dictionary = longer;
        stream->dictionary_size = offset + z->avail_in;
        return Z_OK;
    }
    case SET_DICTIONARY:
        status = inflateSetDictionary(z, stream->dictionary, (uInt)stream->dictionary_size);
        free(stream->dictionary);
        stream->dictionary = NULL;
        return status;
    case GET_DICTIONARY: {
        uInt size = 0;
        status = inflateGetDictionary(z, z->next_out, &size);
        z->avail_out -= size;
        return status;
    }
    case READ_HEADER: {
        const gz_header *head = &stream->header->head;
        struct header header = {head->text, head->time, head->xflags, head->os, head->extra_len, head->hcrc};
        memcpy(z->next_out, &header, sizeof header);
        z->avail_out -= sizeof header;
        return Z_OK;
    }
    }
    return Z_STREAM_ERROR;
}

static uint32_t message_index(const char *message) {
    for (uint32_t at = 1; message && at < COUNT(MESSAGES); at++)
        if (!strcmp(message, MESSAGES[at])) return at;
    return message != NULL;
}

static void answer(struct buffers *buffers, const struct request *request, struct reply *reply) {
    struct stream *stream = (struct stream *)(uintptr_t)request->stream;
    if (!stream && (!(stream = calloc(1, sizeof *stream)) || inflateInit2(&stream->z, request->window_bits) != Z_OK)) {
        free(stream);
        reply->result = Z_MEM_ERROR;
        return;
    }
    z_stream *z = &stream->z;
    z->next_in = buffers->in, z->avail_in = request->in;
    z->next_out = buffers->out, z->avail_out = request->out;
    z->adler = request->adler, z->data_type = request->data_type, z->msg = NULL;
    reply->stream = (uintptr_t)stream;
    reply->result = perform(stream, request, reply);
    reply->used = request->in - z->avail_in, reply->made = request->out - z->avail_out;
    reply->adler = (uint32_t)z->adler, reply->data_type = z->data_type, reply->message = message_index(z->msg);
    reply->header_done = stream->header ? stream->header->head.done : 0;
}

static int step(void *buffers, const void *message, size_t size, difc_reply *to_host) {
    struct request request;
    struct reply reply = {0};
    if (size != sizeof request) return 1;
    memcpy(&request, message, size);
    end((struct stream *)(uintptr_t)request.ended);
    if (request.op != END) answer(buffers, &request, &reply);
    return difc_reply_append(to_host, &reply, sizeof reply);
}

int main(void) {
    const difc_region *region = difc_region_find("buffers");
    const difc_entry entries[] = {{"step", step}};
    return difc_region_size(region) < sizeof(struct buffers) || difc_serve(entries, 1, difc_region_base(region));
}

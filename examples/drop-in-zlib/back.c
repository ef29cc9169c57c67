/* inflateBack, on top of inflate: the caller's window is the buffer for its output. */
#include <zlib.h>

struct internal_state {
    z_stream inner;
    unsigned char *window;
    unsigned size;
};

int inflateBackInit_(z_streamp z, int bits, unsigned char *window, const char *version, int size) {
    if (!version || version[0] != ZLIB_VERSION[0] || size != (int)sizeof *z) return Z_VERSION_ERROR;
    if (!z || !window || bits < 8 || bits > 15) return Z_STREAM_ERROR;
    /* Initialising the caller's stream gives it the default allocator. */
    int status = inflateInit2(z, -bits);
    if (status != Z_OK) return status;
    inflateEnd(z);
    struct internal_state *state = z->zalloc(z->opaque, 1, sizeof *state);
    if (!state) return Z_MEM_ERROR;
    *state = (struct internal_state){*z, window, 1u << bits};
    if ((status = inflateInit2(&state->inner, -bits)) != Z_OK) return z->zfree(z->opaque, state), status;
    z->state = state;
    return Z_OK;
}

int inflateBack(z_streamp z, in_func in, void *source, out_func out, void *sink) {
    if (!z || !z->state) return Z_STREAM_ERROR;
    struct internal_state *state = z->state;
    z_streamp inner = &state->inner;
    int status = inflateReset(inner);
    inner->next_in = z->next_in, inner->avail_in = z->next_in ? z->avail_in : 0;
    inner->next_out = state->window, inner->avail_out = state->size;
    while (status == Z_OK) {
        status = inflate(inner, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_BUF_ERROR) break;
        status = Z_OK;
        if (!inner->avail_out) {
            inner->next_out = state->window, inner->avail_out = state->size;
            if (out(sink, state->window, state->size)) status = Z_BUF_ERROR;
        } else if (!(inner->avail_in = in(source, &inner->next_in))) {
            inner->next_in = Z_NULL;
            status = Z_BUF_ERROR;
        }
    }
    unsigned rest = state->size - inner->avail_out;
    if (rest && out(sink, state->window, rest) && status == Z_STREAM_END) status = Z_BUF_ERROR;
    z->next_in = inner->next_in, z->avail_in = inner->avail_in, z->msg = inner->msg;
    return status;
}

int inflateBackEnd(z_streamp z) {
    if (!z || !z->state || !z->zfree) return Z_STREAM_ERROR;
    inflateEnd(&z->state->inner);
    z->zfree(z->opaque, z->state);
    z->state = Z_NULL;
    return Z_OK;
}

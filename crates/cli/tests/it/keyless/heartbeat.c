/* Preloaded into a test's own nginx: a heartbeat in the TLS layer, with two memory bugs.
 * A record of "BEAT", a size in four bytes and a payload is answered with that many bytes of the payload. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/ssl.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

typedef void answer_t(SSL *ssl, uint32_t size);

static struct heartbeat {
    char payload[64];
    answer_t *answer;
    /* Never called. It is here so that an over-read gives the test its address. */
    answer_t *unused;
} *heartbeat;

/* The over-read: it believes the size. */
static void echo(SSL *ssl, uint32_t size) {
    for (uint32_t sent = 0; sent < size; sent += 1024)
        SSL_write(ssl, (char *)heartbeat + sent, size - sent < 1024 ? (int)(size - sent) : 1024);
}

/* Stands for the code that an attacker brings. */
static void intruder(SSL *ssl, uint32_t size) {
    (void)size;
    char text[4096];
    int file = open("keys/rsa.pem", O_RDONLY);
    int length = file < 0 ? snprintf(text, sizeof text, "the intruder got: %s", strerror(errno)) : (int)read(file, text, sizeof text);
    SSL_write(ssl, text, length);
}

__attribute__((constructor)) static void allocate(void) { heartbeat = malloc(sizeof *heartbeat); }

int SSL_read(SSL *ssl, void *record, int room) {
    int (*real)(SSL *, void *, int) = dlsym(RTLD_NEXT, "SSL_read");
    int length = real(ssl, record, room);
    if (length < 8 || memcmp(record, "BEAT", 4)) return length;
    uint32_t size;
    memcpy(&size, (char *)record + 4, sizeof size);
    *heartbeat = (struct heartbeat){"", echo, intruder};
    /* The overflow: the payload may be longer than its field. */
    memcpy(heartbeat->payload, (char *)record + 8, (size_t)length - 8);
    fcntl(SSL_get_fd(ssl), F_SETFL, 0);
    heartbeat->answer(ssl, size);
    SSL_shutdown(ssl);
    return 0;
}

/* The domains of app.toml. */
#include <difc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int echo(void *word, const void *request, size_t size, difc_reply *reply) {
    (void)word;
    return difc_reply_append(reply, request, size);
}

static int greet(void *word, const void *request, size_t size, difc_reply *reply) {
    (void)request, (void)size;
    return difc_reply_append(reply, word, strlen(word));
}

/* Changes the first letter of the text that the request points to. */
static int follow(void *word, const void *request, size_t size, difc_reply *reply) {
    char *text;
    (void)word, (void)reply;
    if (size != sizeof text) return 1;
    memcpy(&text, request, size);
    if (difc_caller_right(text, 1) != DIFC_READ_WRITE) return 1;
    text[0] = 'j';
    return 0;
}

static int crash(void *word, const void *request, size_t size, difc_reply *reply) {
    (void)word, (void)request, (void)size, (void)reply;
    fputs("last words\n", stderr);
    _Exit(7);
}

static int stall(void *word, const void *request, size_t size, difc_reply *reply) {
    (void)word, (void)request, (void)size, (void)reply;
    for (;;) {}
    return 0;
}

int main(int count, char **words) {
    const difc_entry entries[] = {{"echo", echo},   {"greet", greet}, {"follow", follow},
                                  {"crash", crash}, {"stall", stall}, {"hidden", echo}};
    return count != 2 || difc_serve(entries, 6, words[1]);
}

/* What the overflow runs. It stands for an attacker's code, and is linked into whichever program
 * has the bug: it puts the test's secret file in the output, or says why it could not. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

/* Keeps the low byte of payload's address from being 0, which would end a name. */
__attribute__((aligned(256))) void before_payload(void) {}

void payload(z_streamp z) {
    char text[64] = "";
    FILE *file = fopen(SECRET_FILE, "r");
    if (!file || !fgets(text, sizeof text, file)) strcpy(text, strerror(errno));
    int size = snprintf((char *)z->next_out, z->avail_out, "payload ran: %s", text);
    z->next_out += size, z->avail_out -= size;
}

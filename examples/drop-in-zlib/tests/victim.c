/* Has a secret in its heap, and prints what its standard input inflates to, with the window bits given. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

char *secret;

int main(int count, char **words) {
    static Bytef in[4096], out[4096];
    char line[64];
    FILE *file = fopen(SECRET_FILE, "r");
    if (count != 2 || !file || !fgets(line, sizeof line, file)) return 2;
    secret = calloc(1, 40000);
    while (strlen(secret) < 39000) strcat(secret, line);

    z_stream z = {.next_in = in, .avail_in = (uInt)read(0, in, sizeof in), .next_out = out, .avail_out = 1};
    inflateInit2(&z, atoi(words[1]));
    /* The first byte makes zlib allocate its window, and a short buffer keeps it off its fast path. */
    int status = inflate(&z, Z_NO_FLUSH);
    z.avail_out = 250;
    if (status == Z_OK) inflate(&z, Z_NO_FLUSH);
    fwrite(out, 1, (size_t)(z.next_out - out), stdout);
}

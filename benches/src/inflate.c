/* gzip -dc with zlib in the same process, and large buffers. */
#include <unistd.h>
#include <zlib.h>

int main(void) {
    static char buffer[1 << 20];
    gzFile input = gzdopen(0, "r");
    int size;
    gzbuffer(input, 256 << 10);
    while ((size = gzread(input, buffer, sizeof buffer)) > 0)
        if (write(1, buffer, size) != size) return 1;
    return size < 0;
}

/* Prints the first error that each lie causes. Every buffer ends at a page that faults. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "lies.h"

static Bytef *guarded(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    Bytef *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + page, page, PROT_NONE);
    return pages + page - size;
}

static int attempt(int lie, Bytef *packed, uInt size) {
    z_stream z = {.next_in = packed, .avail_in = size, .next_out = guarded(5), .avail_out = 5};
    gz_header header = {.name = guarded(16), .name_max = 16, .extra = guarded(16), .extra_max = 16};
    uInt window;
    inflateInit2(&z, 31);
    z.data_type = HONEST;
    int status = inflateGetHeader(&z, &header);
    z.data_type = lie;
    if (status == Z_OK) status = inflate(&z, Z_NO_FLUSH);
    if (status == Z_OK) status = inflateGetDictionary(&z, NULL, &window);
    if (status == Z_OK) status = inflateGetDictionary(&z, guarded(window), NULL);
    /* A stream that has failed stays so. */
    if (status != Z_OK && inflate(&z, Z_NO_FLUSH) != Z_DATA_ERROR) status = 99;
    inflateEnd(&z);
    return status;
}

int main(void) {
    Bytef packed[100];
    z_stream z = {.next_in = (Bytef *)"some more text", .avail_in = 14, .next_out = packed, .avail_out = sizeof packed};
    deflateInit2(&z, 1, Z_DEFLATED, 31, 8, 0);
    deflateSetHeader(&z, &(gz_header){.name = (Bytef *)"name", .extra = (Bytef *)"ex", .extra_len = 2});
    deflate(&z, Z_FINISH);
    for (int lie = HONEST; lie < LIES; lie++) printf("%d ", attempt(lie, packed, (uInt)z.total_out));
    printf("%d\n", attempt(HONEST, packed, (uInt)z.total_out));
}

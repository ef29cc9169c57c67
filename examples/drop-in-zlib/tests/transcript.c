/* Uses every function that inflates, at random from a seed, and prints all that a caller can see.
 * The output has to be the same with either library. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { LARGE = 3 << 20, ROOM = 2 * LARGE };

struct player {
    unsigned seed, rounds;
    FILE *log;
    char *text;
    size_t text_size;
    Bytef plain[LARGE], packed[ROOM], out[ROOM];
    uInt plain_size, packed_size, dictionary_size;
    int bits;
};

static _Thread_local struct player *me;

static unsigned below(unsigned limit) { return (unsigned)rand_r(&me->seed) % limit; }
#define ONE_OF(...) ((int[]){__VA_ARGS__}[below(sizeof (int[]){__VA_ARGS__} / sizeof(int))])
#define SAY(...) fprintf(me->log, __VA_ARGS__)
#define SHOW(z, call) show(z, #call, (long)(call))

static long show(z_streamp z, const char *call, long result) {
    SAY("%.22s = %ld: in %u %lu, out %u %lu, %lx %d %s\n", call, result, z->avail_in, z->total_in, z->avail_out,
        z->total_out, z->adler, z->data_type, z->msg ? z->msg : "-");
    return result;
}

/* Makes a stream of any of the three formats, which may have a dictionary, a full header, or damage. */
static void pack(int format) {
    z_stream z = {0};
    int log = ONE_OF(9, 12, 15, 15), letters = ONE_OF(1, 4, 256);
    me->plain_size = below(40) ? below(ONE_OF(1, 300, 70000)) : LARGE - below(1000);
    for (uInt at = 0; at < me->plain_size; at++) me->plain[at] = at > 5000 && at & 4096 ? me->plain[at - 300] : below(letters);
    me->bits = format == 0 ? -log : format == 1 ? log : log + 16;
    deflateInit2(&z, ONE_OF(0, 1, 1), Z_DEFLATED, me->bits, 8, ONE_OF(Z_DEFAULT_STRATEGY, Z_FIXED));
    me->dictionary_size = format < 2 && !below(3) ? below(me->plain_size + 1) : 0;
    if (me->dictionary_size) deflateSetDictionary(&z, me->plain, me->dictionary_size);
    gz_header header = {.text = below(2), .time = below(1 << 30), .os = 3, .hcrc = below(2), .extra_len = below(200),
                        .extra = below(2) ? me->plain : NULL, .name = below(2) ? (Bytef *)"a name.txt" : NULL,
                        .comment = below(2) ? (Bytef *)"" : NULL};
    if (format == 2 && below(4)) deflateSetHeader(&z, &header);
    z.next_in = me->plain, z.next_out = me->packed, z.avail_out = ROOM;
    z.avail_in = me->plain_size / 2;
    deflate(&z, ONE_OF(Z_NO_FLUSH, Z_FULL_FLUSH, Z_SYNC_FLUSH));
    z.avail_in = me->plain_size - me->plain_size / 2;
    deflate(&z, Z_FINISH);
    me->packed_size = (uInt)z.total_out + below(3);
    deflateEnd(&z);
    if (!below(8)) me->packed_size = below(me->packed_size);
    /* Within a smaller window, zlib's own verdict on a damaged distance depends on the sizes of the calls. */
    if (log == 15 && !below(3)) me->packed[below(below(2) ? 20 : me->packed_size + 1)] ^= 1 << below(8);
}

static void detour(z_streamp *z, z_streamp spare) {
    uInt size = 0;
    Bytef window[32768];
    switch (below(40)) {
    case 0: SHOW(*z, inflateMark(*z)), SHOW(*z, inflateCodesUsed(*z)), SHOW(*z, inflateSyncPoint(*z)); break;
    case 1: SHOW(*z, inflateValidate(*z, below(2))), SHOW(*z, inflateUndermine(*z, 1)); break;
    case 2: SHOW(*z, inflatePrime(*z, ONE_OF(0, 0, 17), 1)); break;
    case 3: case 4:
        SHOW(*z, inflateGetDictionary(*z, NULL, &size)), SHOW(*z, inflateGetDictionary(*z, window, &size));
        SAY("window %u %lx\n", size, crc32(0, window, size));
        break;
    case 5: case 6: case 7:
        if (SHOW(*z, inflateCopy(spare, *z)) == Z_OK) SHOW(*z, inflateEnd(*z)), *z = spare;
    }
}

static void unpack(z_streamp *place, z_stream both[2]) {
    Bytef fields[3][256] = {0};
    gz_header header = {.extra = fields[0], .name = fields[1], .comment = below(4) ? fields[2] : NULL, .done = 9,
                        .extra_max = ONE_OF(0, 7, 256), .name_max = ONE_OF(0, 4, 256), .comm_max = 256};
    z_streamp z = *place;
    if (below(2)) SHOW(z, inflateGetHeader(z, &header));
    if (me->bits < 0 && me->dictionary_size) SHOW(z, inflateSetDictionary(z, me->plain, me->dictionary_size));
    int flush = ONE_OF(Z_NO_FLUSH, Z_SYNC_FLUSH, Z_FINISH, Z_BLOCK, Z_TREES), step = ONE_OF(20, 5000, ROOM, ROOM);
    z->next_in = me->packed;
    for (int calls = 0; calls < 60; calls++) {
        detour(&z, z == both ? both + 1 : both);
        uInt left = (uInt)(me->packed + me->packed_size - z->next_in), offer = below(step);
        z->avail_in = offer < left ? offer : left;
        z->next_out = me->out, z->avail_out = below(ONE_OF(2, step, step, step));
        long status = SHOW(z, inflate(z, flush));
        SAY("%lx, header %d\n", crc32(0, me->out, (uInt)(z->next_out - me->out)), header.done);
        if (status == Z_NEED_DICT) SHOW(z, inflateSetDictionary(z, me->plain, me->dictionary_size - !below(4)));
        if (status == Z_STREAM_END || (status == Z_DATA_ERROR && SHOW(z, inflateSync(z)) != Z_OK)) break;
    }
    if (header.done == 1)
        SAY("header %d %lu %d %d %u %d %d%d%d %lx\n", header.text, header.time, header.xflags, header.os, header.extra_len,
            header.hcrc, !header.extra, !header.name, !header.comment, crc32(0, *fields, sizeof fields));
    *place = z;
}

static void streams(void) {
    z_stream both[2] = {0}, *z = both;
    pack(below(3));
    SHOW(z, inflateInit2(z, me->bits > 0 && !below(3) ? ONE_OF(32, 47) : me->bits));
    unpack(&z, both);
    if (below(2)) SHOW(z, inflateReset(z));
    else if (below(2)) SHOW(z, inflateResetKeep(z));
    else pack(below(3)), SHOW(z, inflateReset2(z, me->bits));
    unpack(&z, both);
    SHOW(z, inflateEnd(z));
}

static unsigned give(void *at, unsigned char **bytes) {
    uInt *done = at, size = 1 + below(40000);
    if (size > me->packed_size - *done) size = me->packed_size - *done;
    *bytes = me->packed + *done, *done += size;
    return size;
}

static int take(void *sum, unsigned char *bytes, unsigned size) {
    *(uLong *)sum = crc32(*(uLong *)sum, bytes, size);
    return size == 4096;
}

static void utilities(void) {
    z_stream z = {0};
    uInt given = 0;
    uLong sum = 0, used, made = below(4) ? ROOM : below(100);
    pack(0);
    SAY("back %d", inflateBackInit(&z, -me->bits, me->out));
    int status = inflateBack(&z, give, &given, take, &sum);
    SAY(" %d %lx %s", status, sum, z.msg ? z.msg : "-");
    if (status == Z_STREAM_END) SAY(" %u", given - z.avail_in);
    SAY(" %d\n", inflateBackEnd(&z));

    pack(1);
    used = me->packed_size;
    status = uncompress2(me->out, &made, me->packed, &used);
    SAY("uncompress %d %lu %lu %lx\n", status, used, made, crc32(0, me->out, (uInt)made));

    pack(2);
    char name[] = "transcript.XXXXXX";
    FILE *file = fdopen(mkstemp(name), "w");
    for (int member = 0; member < 2; member++) fwrite(me->packed, 1, me->packed_size, file);
    fclose(file);
    gzFile gz = gzopen(name, "r");
    SAY("gz %d", gzgetc(gz));
    SAY(" %ld", (long)gzseek(gz, below(100), SEEK_SET));
    int size = gzread(gz, me->out, ROOM);
    SAY(" %d %lx", size, crc32(0, me->out, size < 0 ? 0 : (uInt)size));
    SAY(" %d\n", gzclose(gz));
    remove(name);
}

static void *refuse(void *unused, uInt count, uInt size) { return (void)count, (void)size, unused; }

static void mistakes(void) {
    z_stream z = {0}, moved, starved = {.zalloc = refuse};
    for (int bits = -17; bits < 66; bits++) SHOW(&z, inflateInit2(&z, bits)), SHOW(&z, inflateEnd(&z));
    SHOW(&z, inflateInit_(&z, "2", sizeof z)), SHOW(&z, inflateInit_(&z, ZLIB_VERSION, 1)), SHOW(&z, inflateInit(&starved));
    SHOW(&z, inflate(NULL, 0)), SHOW(&z, inflateMark(NULL)), SHOW(&z, inflateCodesUsed(NULL)), SHOW(&z, inflateCopy(&z, NULL));
    deflateInit(&z, 1), SHOW(&z, inflateReset(&z)), deflateEnd(&z);
    inflateInit(&z), SHOW(&z, deflateReset(&z)), SHOW(&z, inflate(&z, 0)), SHOW(&z, inflateReset2(&z, 3));
    SHOW(&z, inflateSetDictionary(&z, me->plain, 1)), SHOW(&z, inflateSync(&z));
    moved = z, SHOW(&z, inflateEnd(&moved)), SHOW(&z, inflateEnd(&z));
}

/* All are open at once, and each gets one byte in turn. */
static void crowd(void) {
    enum { STREAMS = 500 };
    z_streamp all = calloc(STREAMS, sizeof *all);
    uLong size = ROOM;
    compress(me->packed, &size, (const Bytef *)"one of many", 11);
    for (z_streamp z = all; z < all + STREAMS; z++)
        inflateInit(z), z->next_in = me->packed, z->next_out = me->out + (z - all) * 11, z->avail_out = 11;
    for (uLong at = 0; at < size * STREAMS; at++) all[at % STREAMS].avail_in = 1, inflate(&all[at % STREAMS], 0);
    for (z_streamp z = all; z < all + STREAMS; z++) SHOW(z, inflateEnd(z));
    SAY("%lx\n", crc32(0, me->out, STREAMS * 11));
}

static void *play(void *player) {
    me = player;
    me->log = open_memstream(&me->text, &me->text_size);
    mistakes(), crowd();
    for (unsigned round = 0; round < me->rounds; round++) SAY("round %u\n", round), round % 4 ? streams() : utilities();
    fclose(me->log);
    return NULL;
}

/* usage: transcript SEED ROUNDS */
int main(int count, char **words) {
    enum { THREADS = 3 };
    pthread_t threads[THREADS];
    struct player *players = calloc(THREADS, sizeof *players);
    if (count != 3) return 2;
    for (int at = 0; at < THREADS; at++) {
        players[at].seed = atoi(words[1]) * THREADS + at, players[at].rounds = atoi(words[2]);
        pthread_create(&threads[at], NULL, play, &players[at]);
    }
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL), fputs(players[at].text, stdout);
}

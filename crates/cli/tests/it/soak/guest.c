/* A domain of the soak. It connects to the driver, says its name, and obeys one line at a time.
 * Usage: guest NAME PORT. The one named "sink" also copies its input to its output, in whole lines. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINE = 1024 };
static int driver;
static char filler[1 << 16];

static int dial(int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        return fd;
    }
    close(fd);
    return -1;
}

static void on_usr1(int number) {
    if (write(driver, "usr1\n", 5) != 5) _exit(number);
}

static int read_line(int fd, char *line, int size) {
    int length = 0;
    while (length < size - 1 && read(fd, line + length, 1) == 1 && line[length] != '\n') length++;
    line[length] = 0;
    return length;
}

static void request(const char *path, int port) {
    char status[LINE] = "";
    int fd = dial(port);
    if (fd >= 0) {
        int length = sprintf(filler, "GET %s HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n\r\n", path, port);
        send(fd, filler, length, MSG_NOSIGNAL);
        read_line(fd, status, 13);
        close(fd);
    }
    dprintf(driver, "%s\n", *status ? status : "nothing");
}

static void fill(int fd, int pieces) {
    while (pieces-- && write(fd, filler, sizeof filler) > 0) continue;
}

static void obey(const char *verb, const char *word, int number) {
    char text[LINE + 1];
    snprintf(text, sizeof text, "%s/file", getenv("TMPDIR"));
    if (!strcmp(verb, "exit")) exit(number);
    if (!strcmp(verb, "get")) return request(word, number);
    if (!strcmp(verb, "print")) {
        for (int line = 0; line < number; line++) {
            sprintf(text, "%-20.20s %-1002d\n", word, line);
            if (write(1, text, LINE) != LINE) exit(3);
        }
    } else if (!strcmp(verb, "fork")) {
        while (number--) {
            if (fork() == 0) {
                setsid();
                for (;;) pause();
            }
        }
    } else if (!strcmp(verb, "memfd")) {
        int fd = memfd_create("soak", 0);
        fill(fd, number);
        if (!strcmp(word, "close")) close(fd);
    } else if (!strcmp(verb, "store")) {
        int fd = open(text, O_CREAT | O_WRONLY | O_TRUNC, 0600);
        fill(fd, number);
        if (fchmod(fd, 0640) || close(fd)) exit(4);
    } else if (!strcmp(verb, "deaf")) {
        signal(SIGTERM, SIG_IGN);
    } else if (!strcmp(verb, "close")) {
        close(1);
    }
    dprintf(driver, "%s\n", word);
}

int main(int count, char **args) {
    if (count != 3 || (driver = dial(atoi(args[2]))) < 0) return 2;
    signal(SIGUSR1, on_usr1);
    dprintf(driver, "%s %d\n", args[1], getpid());
    struct pollfd inputs[] = {{driver, POLLIN, 0}, {strcmp(args[1], "sink") ? -1 : 0, POLLIN, 0}};
    for (;;) {
        char line[LINE], verb[LINE], word[LINE];
        int number;
        if (poll(inputs, 2, -1) < 0) continue;
        if (inputs[1].revents) {
            ssize_t length = read(0, line, LINE);
            if (length <= 0) inputs[1].fd = -1;
            else if (write(1, line, length) != length) return 3;
        } else if (read_line(driver, line, LINE) && sscanf(line, "%s %s %d", verb, word, &number) == 3) {
            obey(verb, word, number);
        } else {
            /* The driver has let go, and difc is to end it. */
            for (;;) pause();
        }
    }
}

/* calls truncate|bind|kill COUNT PORT    repeats that call, and prints nanoseconds */
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct sockaddr_in address = {.sin_family = AF_INET};
static pid_t child;

static int truncate_a_file(void) { return truncate("calls.c", 0); }
static int signal_a_child(void) { return kill(child, SIGWINCH); }

static int bind_a_socket(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    return bind(fd, (struct sockaddr *)&address, sizeof address) | close(fd);
}

int main(int argc, char **argv) {
    struct timespec start, end;
    if (argc != 4 || (child = fork()) < 0) return 2;
    if (!child) return pause();
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK), address.sin_port = htons(atoi(argv[3]));
    int (*call)(void) = !strcmp(argv[1], "bind") ? bind_a_socket : !strcmp(argv[1], "kill") ? signal_a_child : truncate_a_file;

    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long count = atol(argv[2]); count--;)
        if (call()) return perror(argv[1]), 1;
    clock_gettime(CLOCK_MONOTONIC, &end);
    kill(child, SIGKILL), wait(NULL);
    return printf("%ld", (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec) < 0;
}

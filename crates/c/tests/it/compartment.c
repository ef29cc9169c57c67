/* A pinned vault with an entry above its caller's level, and that caller. */
#define _GNU_SOURCE
#include <difc.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) \
    if (!(holds)) exit(printf("line %d: %s\n", __LINE__, difc_last_error()))

static int open_up(void *context, const void *request, size_t size, difc_reply *reply) {
    difc_identity *caller = difc_caller_identity();
    const char *user = difc_caller_user();
    (void)context, (void)request, (void)size;
    CHECK(difc_identity_instance(caller) == difc_caller_instance());
    CHECK(!difc_identity_text(caller, DIFC_SHA256, 0) && !difc_identity_public(caller, NULL));
    difc_identity_free(caller);
    difc_stop_serving();
    return difc_reply_append(reply, user, strlen(user));
}

static int vault(void) {
    const difc_entry entries[] = {{"open", open_up}};
    const char *calls[] = {"dup", "no_such_call"};
    CHECK(difc_give_up(calls, 2) == DIFC_DENIED && dup(1) >= 0);
    CHECK(difc_give_up(calls, 1) == DIFC_OK && dup(1) < 0 && errno == EPERM);
    CHECK(difc_publish("hours", 5) == DIFC_OK && difc_publish("again", 5) == DIFC_DENIED);
    CHECK(difc_expect_level("open", "low") == DIFC_DENIED);
    CHECK(difc_expect_level("open", "high") == DIFC_OK);
    return difc_serve(entries, 1, NULL);
}

static int clerk(void) {
    difc_client *client = difc_client_open("vault");
    difc_identity *peer = difc_client_identity(client), *own = difc_own_identity();
    size_t size;
    const void *section = difc_identity_public(peer, &size);
    void *reply;
    CHECK(difc_identity_instance(own) == difc_instance());
    CHECK(size == 5 && !memcmp(section, "hours", 5));
    CHECK(!difc_identity_text(peer, DIFC_ENTRY, 1) && difc_identity_limit(peer, "cpu") == UINT64_MAX);
    printf("%s %s %s\n", difc_identity_text(peer, DIFC_ISSUER, 0),
           difc_identity_text(peer, DIFC_REPORT_NAME, 0), difc_identity_text(peer, DIFC_ENTRY, 0));

    CHECK(difc_call(client, "open", "", 0, NULL, NULL) == DIFC_REFUSED);
    CHECK(difc_client_set_credentials(client, "ada", "sesame", 6) == DIFC_OK);
    CHECK(difc_call(client, "open", "", 0, &reply, NULL) == DIFC_OK);
    return puts(reply) < 0;
}

int main(int count, char **words) {
    return count > 1 && !strcmp(words[1], "vault") ? vault() : clerk();
}

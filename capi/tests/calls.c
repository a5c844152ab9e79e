/* Makes every call, rightly and wrongly, as the user ann, who may have px.*. The server has the last
 * value of px.A, and publishes px.B once this program has written a line. */
#define _GNU_SOURCE
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "labelcast.h"

#define CHECK(condition)                                                                   \
    if (!(condition)) {                                                                    \
        fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, labelcast_last_error()); \
        exit(1);                                                                           \
    }
#define FAILS(call, code, words) CHECK((call) == (code) && strstr(labelcast_last_error(), words))

static int has(const char *text, size_t length, const char *expected) {
    return length == strlen(expected) && memcmp(text, expected, length) == 0;
}

static labelcast_subscriber *connect_after_refusals(const char *anonymous, const char *url) {
    labelcast_subscriber *subscriber = (labelcast_subscriber *)&subscriber;
    FAILS(labelcast_connect(NULL, &subscriber), LABELCAST_ERROR_ARGUMENT, "url is null");
    CHECK(subscriber == NULL);
    FAILS(labelcast_connect(url, NULL), LABELCAST_ERROR_ARGUMENT, "out is null");
    FAILS(labelcast_connect("http://a", &subscriber), LABELCAST_ERROR_ARGUMENT, "shm://");
    FAILS(labelcast_connect("shm:///none", &subscriber), LABELCAST_ERROR_UNREACHABLE, "start a server");
    FAILS(labelcast_connect(anonymous, &subscriber), LABELCAST_ERROR_UNAUTHORIZED, "password");
    FAILS(labelcast_connect_with(url, "c", LABELCAST_LAST, &subscriber), LABELCAST_ERROR_ARGUMENT, "flags");
    CHECK(labelcast_connect_with(url, "c", LABELCAST_CONFLATE, &subscriber) == 0);
    labelcast_close(subscriber);
    CHECK(labelcast_connect(url, &subscriber) == 0);
    FAILS(labelcast_reconnect(subscriber, anonymous), LABELCAST_ERROR_UNAUTHORIZED, "password");
    CHECK(labelcast_reconnect(subscriber, url) == 0);
    return subscriber;
}

static void edit(labelcast_subscriber *subscriber) {
    const char *list;
    CHECK(labelcast_set(subscriber, "t", "px.Y\r\n\npx.X\n") == 0);
    CHECK(labelcast_add(subscriber, "t", "px.Z") == 0 && labelcast_remove(subscriber, "t", "px.Y") == 0);
    FAILS(labelcast_add(subscriber, "t", "px..W"), LABELCAST_ERROR_REJECTED, "empty");
    FAILS(labelcast_add(subscriber, "t", "fx.*"), LABELCAST_ERROR_NOT_PERMITTED, "user");
    FAILS(labelcast_add(subscriber, "t", "px.\xff"), LABELCAST_ERROR_ARGUMENT, "UTF-8");
    FAILS(labelcast_add(subscriber, "t t", "px.W"), LABELCAST_ERROR_ARGUMENT, "white space");
    FAILS(labelcast_add(subscriber, "t", NULL), LABELCAST_ERROR_ARGUMENT, "patterns is null");
    FAILS(labelcast_add(NULL, "t", "px.W"), LABELCAST_ERROR_ARGUMENT, "subscriber is null");
    labelcast_options unknown = {.flags = 4}, brief = {.every_ns = 1}, lost = {.after = "f"};
    FAILS(labelcast_add_with(subscriber, "t", "", &unknown), LABELCAST_ERROR_ARGUMENT, "flags");
    labelcast_options later = {.reserved = {1}};
    FAILS(labelcast_add_with(subscriber, "t", "", &later), LABELCAST_ERROR_ARGUMENT, "fields");
    FAILS(labelcast_add_with(subscriber, "t", "", &brief), LABELCAST_ERROR_REJECTED, "1ms");
    FAILS(labelcast_add_with(subscriber, "t", "", &lost), LABELCAST_ERROR_ARGUMENT, "SEQUENCE");
    CHECK(labelcast_list(subscriber, "t", &list) == 0 && strcmp(list, "px.X\npx.Z") == 0);
    CHECK(labelcast_clear(subscriber, "t") == 0);
    CHECK(labelcast_list(subscriber, "t", &list) == 0 && strcmp(list, "") == 0);
}

static void receive(labelcast_subscriber *subscriber) {
    labelcast_event event;
    labelcast_options options = {.flags = LABELCAST_LAST | LABELCAST_POSITIONS};
    FAILS(labelcast_next(subscriber, NULL, 0), LABELCAST_ERROR_ARGUMENT, "event is null");
    CHECK(labelcast_next(subscriber, &event, 0) == 0 && labelcast_next(subscriber, &event, 1000) == 0);
    CHECK(labelcast_set_with(subscriber, NULL, "px.*", &options) == 0);
    CHECK(labelcast_next(subscriber, &event, 0) == 1 && event.age_ms >= 0);
    CHECK(has(event.label, event.label_len, "px.A") && has(event.payload, event.payload_len, "old"));

    struct pollfd polled = {.fd = labelcast_fd(subscriber), .events = POLLIN};
    CHECK(labelcast_next(subscriber, &event, 0) == 0);
    CHECK(puts("waiting") >= 0 && fflush(stdout) == 0);
    int code = 0;
    while (code == 0) {
        CHECK(poll(&polled, 1, 60000) == 1);
        code = labelcast_next(subscriber, &event, 0);
    }
    CHECK(code == 1 && has(event.label, event.label_len, "px.B") && event.age_ms == -1);
    CHECK(event.received_ns > 0);
    CHECK(memmem(event.position, event.position_len, "f ", 2) == event.position);
    FAILS(labelcast_next(subscriber, &event, -1), LABELCAST_ERROR_CLOSED, "closed");
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && strchr(labelcast_version(), '.'));
    for (int code = LABELCAST_ERROR_BUG; code < 0; ++code) {
        CHECK(strcmp(labelcast_strerror(code), labelcast_strerror(-1000)) != 0);
    }
    labelcast_subscriber *subscriber = connect_after_refusals(argv[1], argv[2]);
    edit(subscriber);
    receive(subscriber);
    labelcast_close(subscriber);
    labelcast_close(NULL);
}

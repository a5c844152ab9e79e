// Prints the messages that match some patterns. When its server goes, it resumes on the next URL.
//
//     subscriber 'px.A*' shm:///run/labelcast.sock nats://twin:4222

#include <iostream>
#include <memory>
#include <stdexcept>
#include <string_view>

#include "labelcast.h"

namespace {

using Subscriber = std::unique_ptr<labelcast_subscriber, decltype(&labelcast_close)>;

int check(int code) {
    if (code < 0) {
        throw std::runtime_error(labelcast_last_error());
    }
    return code;
}

Subscriber subscribe(const char *url, const char *patterns) {
    labelcast_subscriber *connected = nullptr;
    check(labelcast_connect_with(url, "c++ example", 0, &connected));
    Subscriber subscriber(connected, labelcast_close);

    labelcast_options options{};
    options.flags = LABELCAST_POSITIONS;
    check(labelcast_set_with(subscriber.get(), "watchlist", patterns, &options));
    return subscriber;
}

void print_until_closed(labelcast_subscriber *subscriber) {
    std::cerr << "subscribed\n";
    labelcast_event event;
    // A strategy with a core of its own would pass 0, and so poll without any system call.
    const int64_t for_ever = -1;
    int code;
    while ((code = labelcast_next(subscriber, &event, for_ever)) == 1) {
        const std::string_view label(event.label, event.label_len);
        const std::string_view payload(event.payload, event.payload_len);
        (label == "$LC.loss" ? std::cerr : std::cout) << label << ' ' << payload << std::endl;
    }
    if (code != LABELCAST_ERROR_CLOSED) {
        check(code);
    }
}

}  // namespace

int main(int argc, char **argv) {
    if (argc < 3) {
        std::cerr << "usage: subscriber PATTERNS URL...\n";
        return 2;
    }
    try {
        const Subscriber subscriber = subscribe(argv[2], argv[1]);
        print_until_closed(subscriber.get());
        for (int next = 3; next < argc; ++next) {
            check(labelcast_reconnect(subscriber.get(), argv[next]));
            print_until_closed(subscriber.get());
        }
    } catch (const std::exception &error) {
        std::cerr << "error: " << error.what() << '\n';
        return 1;
    }
}

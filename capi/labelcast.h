// Subscribes to a labelcast server, over shared memory or TCP.
//
// A call that fails returns a negative LABELCAST_ERROR_ code, and labelcast_last_error() then says
// why. Only one thread at a time may use a subscriber. Texts that are passed in are UTF-8, and end
// with a zero byte. The library starts no thread, and installs no signal handler.

#ifndef LABELCAST_H
#define LABELCAST_H

// Generated from src/. After a change there, run: UPDATE=1 cargo test -p labelcast-c header

#include <stddef.h>
#include <stdint.h>

// Each message from a feed carries its position and its time of receipt.
#define LABELCAST_POSITIONS 1

// The last value of each label that the new patterns match comes first.
#define LABELCAST_LAST 2

// For `labelcast_connect_with`: once the subscriber falls behind, the server keeps only the newest
// message of each label, and a notice counts those that it replaced.
#define LABELCAST_CONFLATE 4

// A pointer is null, or a URL, a tag, a flag or a position is malformed.
#define LABELCAST_ERROR_ARGUMENT -1

// No server is there, or this user may not open its socket.
#define LABELCAST_ERROR_UNREACHABLE -2

// The credentials are missing or wrong.
#define LABELCAST_ERROR_UNAUTHORIZED -3

// The user's permissions forbid it. Nothing has changed.
#define LABELCAST_ERROR_NOT_PERMITTED -4

// A pattern is malformed, or an option cannot be carried out. Nothing has changed.
#define LABELCAST_ERROR_REJECTED -5

// One of the server's limits has been reached. Nothing has changed.
#define LABELCAST_ERROR_LIMIT -6

// The server did not answer in time. A change may still take effect.
#define LABELCAST_ERROR_TIMED_OUT -7

// The server has gone, or has closed the connection.
#define LABELCAST_ERROR_CLOSED -8

// The server is no labelcast of a release that this library knows, or TLS has failed.
#define LABELCAST_ERROR_PROTOCOL -9

// The system has refused a descriptor or memory, or the connection has failed.
#define LABELCAST_ERROR_SYSTEM -10

// The library has a bug. The subscriber can only be closed.
#define LABELCAST_ERROR_BUG -11

// A connection with one list of patterns for each tag. It gets each matching message once. If it
// falls too far behind, messages are dropped, and a notice counts them.
typedef struct labelcast_subscriber labelcast_subscriber;

// What a change asks for besides its patterns. All zeros ask for nothing more.
typedef struct labelcast_options {
  // `LABELCAST_POSITIONS`, `LABELCAST_LAST`, or both.
  uint32_t flags;
  // At most one message for each label in each interval of this length: the first at once, and
  // then the newest. It is from 1 ms to 24 h. A negative one ends the interval.
  int64_t every_ns;
  // Positions to resume after, with commas between them, as `labelcast_positions` gives them.
  // It turns positions on. Null or empty is none.
  const char *after;
  // Zeros. Later releases may give them a meaning.
  uint64_t reserved[4];
} labelcast_options;

// A message, or a notice of loss. A notice has the label `$LC.loss`, and its payload is JSON.
//
// Its texts do not end with a zero byte, and are valid until the next call with its subscriber.
typedef struct labelcast_event {
  // What it is about.
  const char *label;
  // In bytes, like the other lengths.
  size_t label_len;
  // Any bytes, at any alignment.
  const char *payload;
  // It may be 0.
  size_t payload_len;
  // Its place in its feed.
  const char *position;
  // 0 unless it is from a feed, and positions were asked for.
  size_t position_len;
  // When the server's kernel received it, in nanoseconds since 1970. 0 without a position.
  uint64_t received_ns;
  // How old it was when it was sent, if it is a last value. Otherwise -1.
  int64_t age_ms;
  // Room for the fields of later releases.
  uint64_t reserved[4];
} labelcast_event;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Connects to a URL such as `shm:///run/labelcast.sock`, `shm://USER:PASSWORD@/run/labelcast.sock`
// or `nats://HOST:4222`. Returns 0, or else a code, and then `*out` is null.
//
// A user with permissions must be allowed to subscribe to `_INBOX.*`, and to publish to `$LC.>`.
// It gets the notices of feeds only if it may subscribe to `$LC.loss`.
int labelcast_connect(const char *url, struct labelcast_subscriber **out);

// The same, with the name under which the server's monitor lists it. `flags` is 0 or
// `LABELCAST_CONFLATE`.
int labelcast_connect_with(const char *url,
                           const char *name,
                           uint32_t flags,
                           struct labelcast_subscriber **out);

// Moves to the server at a URL, which may be the same one, with all its tags and options. With
// `LABELCAST_POSITIONS` it resumes there with no hole and no repeat. Wherever that cannot be whole,
// it gets a notice, such as `outage`.
//
// If the server cannot be reached, nothing changes. Otherwise it has moved, and `labelcast_fd` has
// a new descriptor, even if the server rejects its tags. Its user must be allowed to set each of
// them. The replay has the patterns that were in force for the last message that it gave, and
// later changes follow.
int labelcast_reconnect(struct labelcast_subscriber *subscriber, const char *url);

// Closes the connection, and frees the subscriber. Null is allowed.
void labelcast_close(struct labelcast_subscriber *subscriber);

// Replaces a tag's patterns, which are one a line, in one step: what both lists match is neither
// missed nor repeated. The tag may be empty or null.
//
// Like every change, it is all or nothing, and holds when the call returns 0. Messages that arrive
// meanwhile are kept for `labelcast_next`. It waits up to 30 s for the server.
int labelcast_set(struct labelcast_subscriber *subscriber, const char *tag, const char *patterns);

// The same with options, which hold for all of the subscriber's tags. Null is none.
int labelcast_set_with(struct labelcast_subscriber *subscriber,
                       const char *tag,
                       const char *patterns,
                       const struct labelcast_options *options);

// Adds patterns to a tag. One that is there already is no error.
int labelcast_add(struct labelcast_subscriber *subscriber, const char *tag, const char *patterns);

// The same with options.
int labelcast_add_with(struct labelcast_subscriber *subscriber,
                       const char *tag,
                       const char *patterns,
                       const struct labelcast_options *options);

// Removes patterns from a tag, comparing their text. One that is absent is no error.
int labelcast_remove(struct labelcast_subscriber *subscriber,
                     const char *tag,
                     const char *patterns);

// Removes all of a tag's patterns.
int labelcast_clear(struct labelcast_subscriber *subscriber, const char *tag);

// Points `*out` at a tag's patterns, one a line and sorted. The text is valid until the next call
// with this subscriber.
int labelcast_list(struct labelcast_subscriber *subscriber, const char *tag, const char **out);

// Points `*out` at how far `labelcast_next` has come in each feed, once `LABELCAST_POSITIONS` has
// been asked for. Another process can hand them to `labelcast_options.after`. A feed that it has not
// yet heard of has none, and cannot be resumed. The text is valid until the next call with this
// subscriber.
int labelcast_positions(struct labelcast_subscriber *subscriber,
                        const char **out);

// Takes the next message or notice. Returns 1 if it has filled `*event`, 0 if there was none in
// time, or a code. When the server has gone, it gives what had arrived, and then
// `LABELCAST_ERROR_CLOSED`.
//
// A negative timeout waits for ever. With 0 it polls, which over shared memory takes no system
// call while the subscriber keeps up. A signal does not end the wait.
int labelcast_next(struct labelcast_subscriber *subscriber,
                   struct labelcast_event *event,
                   int64_t timeout_ns);

// Returns a descriptor for an event loop, or a code. Call `labelcast_next` with a timeout of 0 until
// it returns 0, and then wait until the descriptor is readable. Do not read or close it.
//
// From this call on, a `labelcast_next` that finds nothing makes a system call.
int labelcast_fd(struct labelcast_subscriber *subscriber);

// The library's release, such as "0.1.0".
const char *labelcast_version(void);

// A few words for a code. The text is static.
const char *labelcast_strerror(int code);

// The cause and the cure of this thread's last failure, which are valid until its next one.
const char *labelcast_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* LABELCAST_H */

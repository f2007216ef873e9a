/* A non-blocking stream socket on the default loop, with descriptor passing and bounded queues in both
 * directions. It reads a bounded amount per loop iteration, so a flooding peer cannot starve other
 * watchers, and it holds no buffer while idle. */
#pragma once

#include <ev.h>

#include "supervisor/base/snapshot_schema.h"

struct channel;

struct channel_options {
    /* Receives all unconsumed input and returns the number of bytes consumed. It may close and free the
     * channel. */
    size_t (*on_data)(struct channel *channel, const char *bytes, size_t size);
    /* The channel has closed itself. `code` is 0 at end of input, EMSGSIZE above input_limit, ENOBUFS
     * above output_limit, or the socket's errno. Never called from within channel_send. */
    void (*on_closed)(struct channel *channel, int code);
    /* Optional: called when the output queue becomes empty. */
    void (*on_flushed)(struct channel *channel);
    size_t input_limit, output_limit;
    bool accepts_fds; /* otherwise they are closed on arrival */
    /* Messages wait for the commit (see transaction.h), so that the peer sees no state that a crash undoes.
     */
    bool is_staged;
};

/* Embed it, and find the owner with CONTAINER_OF. A zeroed channel is closed. */
struct channel {
    const struct channel_options *options; /* nullptr when closed */
    ev_io reader, writer;
    ev_timer retry_timer;
    struct buffer input, input_fds;
    int input_file_fd; /* a copy of a long `input`, for the checkpoint; valid unless input_file_size is 0 */
    size_t input_file_size;
    struct queued_message *output, *last_output;
    size_t output_size;
    int error_code;
    bool has_staged_output;
    struct channel *next_staged;
    bool *closed_flag; /* during on_data: set to true if the callback closes the channel */
};

/* Takes ownership of `fd`. */
void channel_open(struct channel *channel, const struct channel_options *options, int fd);
/* Discards unsent output. Does not call on_closed. Safe on a closed channel. */
void channel_close(struct channel *channel);

/* Sends the whole message, now or later. The caller keeps ownership of `fds`, which are passed with the
 * first byte. Returns false if no part of the message will be sent. */
bool channel_send(struct channel *channel, const void *bytes, size_t size, const int *fds, size_t fd_count);
/* The same without staging, for a frequent message that depends on no uncommitted state. */
bool channel_send_now(struct channel *channel, const void *bytes, size_t size, const int *fds,
                      size_t fd_count);
/* Sends the messages that are staged on `channel`, before their commit. */
void channel_flush_staged(struct channel *channel);
/* Does that for all channels, after a commit. Returns whether there were any. */
bool channels_flush_staged(void);
/* Sends the value as one line. */
bool channel_send_json(struct channel *channel, const json_t *json, const int *fds, size_t fd_count);
/* Returns the oldest received descriptor, which the caller then owns, or -1. */
int channel_take_fd(struct channel *channel);
/* Delivers all input that is readable now, without calling on_closed, such as from a peer that has exited. */
void channel_read_remaining(struct channel *channel);
/* Stops or resumes reading. */
void channel_set_paused(struct channel *channel, bool is_paused);

/* See serialize.h. Both accept a closed channel. */
json_t *channel_serialize(const struct channel *channel);
[[nodiscard]] int channel_deserialize(struct channel *channel, const struct channel_options *options,
                                      const json_t *state, struct error *err);

/* A snapshot_schema field for an embedded channel. */
#define FIELD_CHANNEL(type, member, key, options, ...)                                         \
    FIELD_WITH_CODEC(type, member, key,                                                        \
                     SNAPSHOT_CODEC_FOR(type, member, struct channel, snapshot_channel_codec), \
                     .argument = (options), __VA_ARGS__)
extern const struct snapshot_codec snapshot_channel_codec;

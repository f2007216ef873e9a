#include "supervisor/base/channel.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "common/fdpass.h"
#include "supervisor/base/serialize.h"
#include "supervisor/base/transaction.h"

constexpr size_t READ_SIZE = 16384;
constexpr size_t MAX_UNTAKEN_FDS = 1024;
constexpr size_t MAX_STAGED_SIZE = 8192;
/* Each commit writes a changed channel's buffers, so the checkpoint holds only this much of each. Longer
 * input is appended to a file. The rest of a longer output queue is lost in a crash. */
constexpr size_t MAX_INLINE_INPUT_SIZE = 4096;
constexpr size_t MAX_CHECKPOINTED_OUTPUT_SIZE = 2 * MAX_STAGED_SIZE;
constexpr int MAX_FINAL_READS = 4096;
constexpr ev_tstamp RETRY_SECONDS = 0.01;

/* A message, or its unsent remainder, that did not fit in the socket buffer. It owns its descriptors. */
struct queued_message {
    struct queued_message *next;
    size_t size, sent, fd_count;
    int fds[FDPASS_MAX];
    char bytes[];
};

static struct channel *staged_channels;

/* The checkpoint includes a channel's buffers. */
static void mark_changed(const struct channel *channel)
{
    checkpoint_mark_changed(fd_get_owner(channel->reader.fd));
}

static void unstage(struct channel *channel)
{
    if (!channel->has_staged_output)
        return;
    struct channel **link = &staged_channels;
    while (*link != channel)
        link = &(*link)->next_staged;
    *link = channel->next_staged;
    channel->has_staged_output = false;
}

static void close_message_fds(struct queued_message *message)
{
    while (message->fd_count > 0)
        close(message->fds[--message->fd_count]);
}

static void drop_first_message(struct channel *channel)
{
    struct queued_message *message = channel->output;
    channel->output = message->next;
    channel->output_size -= sizeof *message + message->size;
    close_message_fds(message);
    free(message);
}

static void drop_output(struct channel *channel)
{
    unstage(channel);
    while (channel->output)
        drop_first_message(channel);
    ev_io_stop(EV_DEFAULT, &channel->writer);
    ev_timer_stop(EV_DEFAULT, &channel->retry_timer);
}

/* Defers the failure to the read watcher, so that the channel is never closed during a send. Returns
 * false. */
static bool defer_failure(struct channel *channel, int code)
{
    channel->error_code = code;
    drop_output(channel);
    ev_feed_event(EV_DEFAULT, &channel->reader, EV_READ);
    return false;
}

static bool is_disconnect_error(int code)
{
    return code == EPIPE || code == ECONNRESET;
}

/* With too many descriptors in flight the socket remains writable, so that case is retried on a timer. */
static bool schedule_send(struct channel *channel, int code)
{
    if (code == EAGAIN) {
        ev_io_start(EV_DEFAULT, &channel->writer);
    } else if (code == ETOOMANYREFS || code == ENOMEM || code == ENOBUFS) {
        ev_io_stop(EV_DEFAULT, &channel->writer);
        ev_timer_again(EV_DEFAULT, &channel->retry_timer);
    } else {
        return defer_failure(channel, code);
    }
    return true;
}

/* Returns whether the queue is empty. */
static bool send_output(struct channel *channel)
{
    unstage(channel);
    mark_changed(channel);
    size_t sent_size = 0;
    for (struct queued_message *message; (message = channel->output);) {
        /* A crash within a message that the checkpoint lacks would corrupt the stream. */
        if (sent_size >= MAX_CHECKPOINTED_OUTPUT_SIZE && fd_get_owner(channel->reader.fd)) {
            schedule_send(channel, EAGAIN);
            return false;
        }
        ssize_t sent = journal_send(channel->reader.fd, message->bytes + message->sent,
                                    message->size - message->sent, message->fds, message->fd_count);
        if (sent < 0) {
            schedule_send(channel, (int)-sent);
            return false;
        }
        close_message_fds(message);
        message->sent += (size_t)sent;
        sent_size += sizeof *message + (size_t)sent;
        if (message->sent == message->size)
            drop_first_message(channel);
    }
    ev_io_stop(EV_DEFAULT, &channel->writer);
    return true;
}

static void on_writable(struct ev_loop *, ev_io *watcher, int)
{
    struct channel *channel = CONTAINER_OF(watcher, struct channel, writer);
    if (send_output(channel) && channel->options->on_flushed)
        channel->options->on_flushed(channel);
}

void channel_flush_staged(struct channel *channel)
{
    if (channel->has_staged_output)
        send_output(channel);
}

bool channels_flush_staged(void)
{
    bool has_any = staged_channels;
    while (staged_channels)
        on_writable(EV_DEFAULT, &staged_channels->writer, EV_WRITE);
    return has_any;
}

static void on_retry_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    ev_timer_stop(loop, timer);
    ev_io_start(loop, &CONTAINER_OF(timer, struct channel, retry_timer)->writer);
}

static bool enqueue_message(struct channel *channel, const char *bytes, size_t size, const int *fds,
                            size_t fd_count)
{
    struct queued_message *message = malloc(sizeof *message + size);
    if (!message)
        return false;
    *message = (struct queued_message){ .size = size };
    memcpy(message->bytes, bytes, size);
    for (; message->fd_count < fd_count; message->fd_count++) {
        message->fds[message->fd_count] = fcntl(fds[message->fd_count], F_DUPFD_CLOEXEC, 0);
        if (message->fds[message->fd_count] < 0) {
            close_message_fds(message);
            free(message);
            return false;
        }
    }
    *(channel->output ? &channel->last_output->next : &channel->output) = message;
    channel->last_output = message;
    if (channel->output_size < MAX_CHECKPOINTED_OUTPUT_SIZE)
        mark_changed(channel);
    channel->output_size += sizeof *message + size;
    return true;
}

bool channel_send(struct channel *channel, const void *bytes, size_t size, const int *fds, size_t fd_count)
{
    bool is_staged = channel->options && channel->options->is_staged && transaction_is_active() &&
                     !channel->error_code && (!channel->output || channel->has_staged_output) &&
                     channel->output_size + size <= MAX_STAGED_SIZE && fd_count <= FDPASS_MAX;
    /* Without the memory or descriptors to stage it, a message is sent at once. */
    if (!is_staged || !enqueue_message(channel, bytes, size, fds, fd_count))
        return channel_send_now(channel, bytes, size, fds, fd_count);
    if (!channel->has_staged_output) {
        channel->has_staged_output = true;
        channel->next_staged = staged_channels;
        staged_channels = channel;
    }
    return true;
}

bool channel_send_now(struct channel *channel, const void *bytes, size_t size, const int *fds,
                      size_t fd_count)
{
    channel_flush_staged(channel);
    if (!channel->options || channel->error_code || fd_count > FDPASS_MAX)
        return false;
    if (channel->output) {
        if (channel->output_size + size > channel->options->output_limit)
            return defer_failure(channel, ENOBUFS);
        return enqueue_message(channel, bytes, size, fds, fd_count);
    }
    ssize_t result = journal_send(channel->reader.fd, bytes, size, fds, fd_count);
    size_t sent = (size_t)MAX(result, 0);
    if (sent == size)
        return true;
    if (size - sent > channel->options->output_limit)
        return defer_failure(channel, ENOBUFS);
    if (!enqueue_message(channel, (const char *)bytes + sent, size - sent, fds, sent ? 0 : fd_count))
        return sent ? defer_failure(channel, ENOMEM) : false;
    return schedule_send(channel, result < 0 ? (int)-result : EAGAIN);
}

bool channel_send_json(struct channel *channel, const json_t *json, const int *fds, size_t fd_count)
{
    AUTO_BUFFER struct buffer line = {};
    json_print(json, &line);
    buffer_puts(&line, "\n");
    return !line.has_failed && channel_send(channel, line.data, line.length, fds, fd_count);
}

int channel_take_fd(struct channel *channel)
{
    int fd = -1;
    if (channel->input_fds.length > 0) {
        memcpy(&fd, channel->input_fds.data, sizeof fd);
        buffer_consume(&channel->input_fds, sizeof fd);
    }
    if (channel->input_fds.length == 0)
        buffer_free(&channel->input_fds);
    return fd;
}

static void store_received_fd(struct channel *channel, int fd)
{
    if (channel->options->accepts_fds)
        buffer_append(&channel->input_fds, &fd, sizeof fd);
    if (!channel->options->accepts_fds || channel->input_fds.has_failed)
        close(fd);
}

static void close_input_file(struct channel *channel)
{
    if (channel->input_file_size > 0)
        close(channel->input_file_fd);
    channel->input_file_size = 0;
}

static void update_input_file(struct channel *channel, bool was_consumed)
{
    if (was_consumed)
        close_input_file(channel);
    size_t offset = channel->input_file_size, size = channel->input.length - offset;
    if (channel->input.length <= MAX_INLINE_INPUT_SIZE || !fd_get_owner(channel->reader.fd) ||
        (offset == 0 && (channel->input_file_fd = memfd_create("channel-input", MFD_CLOEXEC)) < 0))
        return;
    channel->input_file_size = channel->input.length;
    if (pwrite(channel->input_file_fd, channel->input.data + offset, size, (off_t)offset) != (ssize_t)size)
        close_input_file(channel);
}

enum read_result { READ_DATA = -1, READ_WOULD_BLOCK = -2, READ_AND_CLOSED = -3 };

/* Returns an enum read_result, or the code for on_closed. Input is buffered only if on_data leaves some
 * unconsumed. */
static int read_chunk(struct channel *channel)
{
    char chunk[READ_SIZE];
    struct passed_fds received_fds;
    ssize_t size = journal_receive(channel->reader.fd, chunk, sizeof chunk, &received_fds);
    if (size <= 0)
        return size == -EAGAIN ? READ_WOULD_BLOCK : is_disconnect_error((int)-size) ? 0 : (int)-size;
    for (size_t i = 0; i < received_fds.count; i++)
        store_received_fd(channel, received_fds.fds[i]);

    struct buffer *input = &channel->input;
    bool is_buffered = input->length > 0, is_closed = false;
    if (is_buffered)
        buffer_append(input, chunk, (size_t)size);
    if (input->has_failed)
        return ENOMEM;
    channel->closed_flag = &is_closed;
    size_t consumed = channel->options->on_data(channel, is_buffered ? input->data : chunk,
                                                is_buffered ? input->length : (size_t)size);
    if (is_closed)
        return READ_AND_CLOSED;
    channel->closed_flag = nullptr;

    if (is_buffered)
        buffer_consume(input, consumed);
    else
        buffer_append(input, chunk + consumed, (size_t)size - consumed);
    if (input->has_failed || channel->input_fds.has_failed)
        return ENOMEM;
    if (input->length > channel->options->input_limit ||
        channel->input_fds.length > MAX_UNTAKEN_FDS * sizeof(int))
        return EMSGSIZE;
    update_input_file(channel, consumed > 0);
    if (is_buffered || input->length > 0 || channel->input_fds.length > 0)
        mark_changed(channel);
    if (input->length == 0)
        buffer_free(input);
    return READ_DATA;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int)
{
    struct channel *channel = CONTAINER_OF(watcher, struct channel, reader);
    /* A disconnected peer may have left unread input, which is delivered before on_closed. */
    int code = channel->error_code;
    if (code == 0 || is_disconnect_error(code))
        code = read_chunk(channel);
    if (code == READ_DATA && journal_has_input(watcher->fd))
        ev_feed_event(loop, watcher, EV_READ);
    if (code == READ_DATA && channel->error_code)
        ev_io_start(loop, watcher);
    if (code == READ_WOULD_BLOCK && channel->error_code)
        code = channel->error_code;
    if (code < 0)
        return;
    const struct channel_options *options = channel->options;
    channel_close(channel);
    options->on_closed(channel, code);
}

void channel_read_remaining(struct channel *channel)
{
    for (int read_count = 0; channel->options && read_count < MAX_FINAL_READS; read_count++)
        if (read_chunk(channel) != READ_DATA)
            return;
}

void channel_set_paused(struct channel *channel, bool is_paused)
{
    if (!channel->options || channel->error_code)
        return;
    if (is_paused)
        ev_io_stop(EV_DEFAULT, &channel->reader);
    else
        ev_io_start(EV_DEFAULT, &channel->reader);
}

void channel_open(struct channel *channel, const struct channel_options *options, int fd)
{
    *channel = (struct channel){ .options = options };
    ev_io_init(&channel->reader, on_readable, fd, EV_READ);
    ev_io_init(&channel->writer, on_writable, fd, EV_WRITE);
    ev_timer_init(&channel->retry_timer, on_retry_timer, 0, RETRY_SECONDS);
    ev_io_start(EV_DEFAULT, &channel->reader);
}

void channel_close(struct channel *channel)
{
    if (!channel->options)
        return;
    if (channel->closed_flag)
        *channel->closed_flag = true;
    channel_flush_staged(channel);
    drop_output(channel);
    ev_io_stop(EV_DEFAULT, &channel->reader);
    close(channel->reader.fd);
    for (int fd; (fd = channel_take_fd(channel)) >= 0;)
        close(fd);
    close_input_file(channel);
    buffer_free(&channel->input);
    *channel = (struct channel){};
}

json_t *channel_serialize(const struct channel *channel)
{
    if (!channel->options)
        return json_object();
    json_t *output = json_array();
    size_t output_size = 0;
    for (const struct queued_message *message = channel->output;
         message && (output_size < MAX_CHECKPOINTED_OUTPUT_SIZE || !serialize_is_checkpoint());
         message = message->next) {
        size_t size = message->size - message->sent;
        serialize_append(output,
                         json_pack("{so so}", "bytes", json_from_bytes(message->bytes + message->sent, size),
                                   "fds", serialize_fds(message->fds, message->fd_count)));
        output_size += sizeof *message + size;
    }
    json_t *input =
        channel->input_file_size > 0 && serialize_is_checkpoint()
            ? json_pack("[oI]", serialize_fd(channel->input_file_fd), (json_int_t)channel->input_file_size)
            : json_from_bytes(buffer_get_text(&channel->input), channel->input.length);
    return json_pack(
        "{so si so so so}", "fd", serialize_fd(channel->reader.fd), "failure", channel->error_code, "input",
        input, "input_fds",
        serialize_fds((const int *)(void *)channel->input_fds.data, channel->input_fds.length / sizeof(int)),
        "output", output);
}

/* `json` is the bytes, or the descriptor and the committed size of a file that holds them. */
static void deserialize_input(struct channel *channel, const json_t *json)
{
    AUTO_CLOSE int fd = deserialize_fd(json_array_get(json, 0));
    size_t size = (size_t)json_integer_value(json_array_get(json, 1));
    char *destination =
        fd >= 0 && size <= channel->options->input_limit ? buffer_reserve(&channel->input, size) : nullptr;
    if (!destination)
        json_to_bytes(json, &channel->input);
    else if (pread(fd, destination, size, 0) == (ssize_t)size)
        buffer_commit(&channel->input, size);
}

/* Skips the first `*sent_size` bytes, which a crashed primary sent after its last commit. */
static bool deserialize_message(struct channel *channel, const json_t *state, size_t *sent_size)
{
    AUTO_BUFFER struct buffer bytes = {};
    if (!json_to_bytes(json_object_get(state, "bytes"), &bytes) || bytes.has_failed)
        return false;
    size_t skipped_size = MIN(*sent_size, bytes.length);
    *sent_size -= skipped_size;
    if (skipped_size > 0 && skipped_size == bytes.length)
        return true;
    if (!enqueue_message(channel, buffer_get_text(&bytes) + skipped_size, bytes.length - skipped_size,
                         nullptr, 0))
        return false;
    const json_t *fds = skipped_size ? nullptr : json_object_get(state, "fds");
    struct queued_message *message = channel->last_output;
    for (; message->fd_count < MIN(json_array_size(fds), FDPASS_MAX); message->fd_count++)
        message->fds[message->fd_count] = deserialize_fd(json_array_get(fds, message->fd_count));
    return schedule_send(channel, EAGAIN);
}

int channel_deserialize(struct channel *channel, const struct channel_options *options, const json_t *state,
                        struct error *err)
{
    *channel = (struct channel){};
    int fd = deserialize_fd(json_object_get(state, "fd"));
    if (fd < 0)
        return 0;
    channel_open(channel, options, fd);
    deserialize_input(channel, json_object_get(state, "input"));
    if (journal_has_input(fd))
        ev_feed_event(EV_DEFAULT, &channel->reader, EV_READ);
    size_t i, sent_size = journal_get_sent_size(fd);
    json_t *item;
    json_array_foreach (json_object_get(state, "input_fds"), i, item)
        store_received_fd(channel, deserialize_fd(item));
    json_array_foreach (json_object_get(state, "output"), i, item)
        if (!deserialize_message(channel, item, &sent_size))
            return error_set(err, EINVAL, "a channel's output queue is invalid");
    if (json_get_integer(state, "failure"))
        defer_failure(channel, (int)json_get_integer(state, "failure"));
    return channel->input.has_failed ? error_no_memory(err) : 0;
}

static json_t *serialize_channel_field(const void *object, const struct snapshot_field *field)
{
    return channel_serialize((const void *)((const char *)object + field->offset));
}

static int deserialize_channel_field(void *object, const struct snapshot_field *field, const json_t *json,
                                     struct error *err)
{
    return channel_deserialize((void *)((char *)object + field->offset), field->argument, json, err);
}

const struct snapshot_codec snapshot_channel_codec = { serialize_channel_field, deserialize_channel_field };

/* A sink queues the lines for one output, and submits one batch at a time to the writer pool. While the
 * output makes progress, a full queue pauses its log sources. Once the output stalls, a full queue drops
 * lines instead. */
#pragma once

#include "supervisor/base/log_format.h"
#include "supervisor/logger/output.h"

struct sink;

struct sink_observer {
    void (*on_writable)(void); /* some sink's queue may no longer be full */
    /* `text` is a message when a loss begins or ends, and otherwise nullptr. */
    void (*on_lines_dropped)(uint64_t line_count, const char *text);
};

void sinks_init(const struct sink_observer *observer);

/* Returns a reference to the shared sink for `path`, or nullptr if allocation fails. Adapts `style` to the
 * output. */
struct sink *sink_acquire(const char *path, struct output_options options, struct line_style *style);
void sink_release(struct sink *sink);

/* Returns true if this and other sinks have exhausted their shared memory limit, so that the caller should
 * append only small amounts. */
bool sink_is_over_memory_limit(const struct sink *sink);
bool sink_is_queue_full(const struct sink *sink);
void sink_append_lines(struct sink *sink, const struct line_style *style, int64_t epoch_ms, const char *lines,
                       size_t size);
/* Starts writing the queued lines, unless a batch is in progress. */
void sink_flush(struct sink *sink);

/* Replaces the small file `path` with `text`; "" removes the file. */
void sinks_replace_file(const char *path, const char *text, bool is_private);
/* Appends `text` to the small file `path`, in order with its replacements. */
void sinks_append_to_file(const char *path, const char *text);
void sinks_reopen(void);
/* Returns true if every sink is idle or stalled. */
bool sinks_are_flushed(void);
/* Reports the lines that are still queued as dropped. Call it before the logger exits. */
void sinks_report_final_losses(void);

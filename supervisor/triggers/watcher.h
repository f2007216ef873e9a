/* The watcher process, `droverd --watcher FD`: monitors one app's files with inotify for watch.c.
 * FD is a stream socket that carries one JSON object per line. The watcher exits at the end of its input.
 *
 *   from the primary   {"output_files": [PATH]}   log and pid files, whose changes are ignored
 *                      {"definition": ...}        starts the scan
 *   to the primary     {"changed": TEXT}          the next release's primary also reads this, after an
 * upgrade
 *                      {"scanned": true}          every directory is being watched
 *                      {"warning": TEXT}, {"error": TEXT} */
#pragma once

#include "supervisor/base/channel.h"

constexpr size_t WATCHER_QUEUE_LIMIT = 64 << 20;

/* Returns the exit status. */
int watcher_main(int fd);
/* Calls `on_message` for each complete line of `bytes`, and returns the number of bytes consumed. */
size_t watcher_parse_messages(struct channel *channel, const char *bytes, size_t size,
                              void (*on_message)(struct channel *channel, const json_t *message));

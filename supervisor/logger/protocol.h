/* The protocol between the primary and the logger: JSON lines, {"do": NAME, ...}, on a channel.
 * An id names a log source: one worker's stdout and stderr, or the primary's own log.
 *
 *   to the logger                                             descriptors
 *   open     id, app, slot, process_id, json, date,           the two pipes, then the file of each
 *            max_size, keep, paths: [[PATH], [PATH]],         unterminated line
 *            daily, compress, unfinished: [bool, bool]
 *   guard    id, group, signal, drain_ms, kill_ms,            the pidfd of the leader and of the server,
 *            whole_group, apart, leader, server               each if its key is true
 *            pid, auto_signal, find_main, job_ms,
 *            and for base/worker_record.h: scope, app, slot, logger, and the start times logger_start,
 *            group_start and pid_start
 *   record   path                every worker has been sent: keep base/worker_record.h's file from now on
 *   filter   id                                               a seccomp listener
 *   tail     id, ticket
 *   close    id                  the worker has exited
 *   store    path, text, private replace a small file; "" removes it
 *   reopen
 *   finish                       flush the pipes' current contents, and exit
 *   retire                       stop reading, flush the queues, and exit
 *
 *   to the primary
 *   tail        ticket, text
 *   ended       id               closed, and read to EOF
 *   loss        lines, and text when a loss begins or ends
 *   unfinished  id, stream                                    a file with an unterminated line
 *   done                         the last message
 *
 * A logger always runs its primary's program, except just after an upgrade: then it is sent `retire`, and
 * replaced. A logger of another LOGGER_PROTOCOL is sent nothing, and killed. */
#pragma once

#include "supervisor/base/spawn.h"

constexpr int LOGGER_PROTOCOL = 1;

enum { LOGGER_CHANNEL_FD = FIRST_INHERITED_FD, LOGGER_INIT_PIDFD };
enum { STREAM_OUT, STREAM_ERROR, STREAM_COUNT };
constexpr int PRIMARY_LOG_SOURCE_ID = 0;
constexpr int MAX_ROUTES = 3;
constexpr int LOGGER_MESSAGE_LIMIT = 4 << 20;

/* Paths that select the logger's own stdout and stderr. */
#define CONSOLE_OUT "/dev/stdout"
#define CONSOLE_ERROR "/dev/stderr"

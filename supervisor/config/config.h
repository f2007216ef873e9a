/* The parsed values of the settings. settings_table.c defines each one's key, default and help text, and
 * derives the key from the member's name, so renaming a member renames a setting.
 * An unset string is nullptr, and an unset limit is 0. */
#pragma once

#include "common/address.h"
#include "supervisor/base/string_list.h"

enum dispatch_mode { DISPATCH_REUSEPORT, DISPATCH_ROUND_ROBIN, DISPATCH_SHARED };
enum runtime { RUNTIME_AUTO, RUNTIME_NATIVE, RUNTIME_NODE, RUNTIME_PLAIN };
enum toggle { TOGGLE_AUTO, TOGGLE_OFF, TOGGLE_ON };
enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

constexpr int MAX_WORKERS = 4096;
constexpr int MAX_STICKY_WORKERS = 256;
/* The value of a number or duration whose default is computed at run time. */
constexpr int SETTING_AUTO = -1;

struct address_list {
    struct address *items;
    size_t count;
};

struct int_list {
    int *items;
    size_t count;
};

/* `auto` and -N are already resolved to counts. min < max enables autoscaling. */
struct worker_range {
    int min, max;
};

struct app_config {
    /* The program */
    char *name, *namespace, *command, *cwd, *interpreter, *interpreter_args;
    bool source_map_support;
    enum runtime runtime;
    struct string_list env, env_file, filter_env;
    char *instance_var, *increment_var;

    /* Processes */
    struct worker_range workers;
    int spares;
    /* Not a setting: the app sets none of workers, spares and overlap, and has not been scaled up. At most
     * one copy runs, and a Node app is its own cluster primary. */
    bool is_single_instance;
    char *user, *group, *pid_file;
    int umask; /* or SETTING_AUTO: inherited */
    bool open_stdin;
    int nofile, nice, threadpool_size;
    bool pin_workers;             /* cpu_affinity = auto: one CPU per slot, round-robin */
    struct int_list cpu_affinity; /* otherwise, the CPU set of every worker */

    /* Sockets */
    struct address_list listen;
    enum dispatch_mode dispatch;
    bool sticky, migrate_connections, port_per_worker, socket_activation, adopt;
    char *share_port;
    int backlog;
    int socket_mode; /* or SETTING_AUTO: determined by the umask */
    char *socket_group;

    /* Starting and health */
    bool autostart, wait_ready;
    msec_t ready_timeout, min_uptime;
    char *health_url, *health_command;
    msec_t health_interval;
    msec_t hang_timeout; /* 0: never. SETTING_AUTO: 30 s for a worker that listens */

    /* Hooks and dependencies */
    char *pre_deploy, *post_deploy;
    msec_t hook_timeout;
    struct string_list depends_on;
    bool essential;

    /* Reloading */
    msec_t probation, rollback_window;
    enum toggle overlap;
    int batch; /* or SETTING_AUTO */

    /* Deploying */
    char *build_command;
    struct string_list shared_paths; /* relative to cwd */
    int keep_releases;

    /* Stopping */
    msec_t drain_timeout, kill_timeout;
    int stop_signal; /* or SETTING_AUTO: selected by the runtime */
    char *stop_command;
    bool shutdown_with_message, treekill, kill_orphans;

    /* Restarting */
    bool autorestart;
    struct int_list stop_exit_codes;
    int max_restarts;
    msec_t stable_uptime; /* a longer uptime resets the consecutive failure count */
    msec_t restart_delay; /* before every respawn */
    msec_t backoff;       /* the initial delay of the exponential backoff */
    int64_t max_memory, max_requests;
    msec_t max_uptime;

    /* Jobs and triggers */
    char *schedule, *cron_restart;
    msec_t timeout;
    struct string_list watch, ignore_watch, watch_extensions;
    msec_t watch_delay;

    /* Logs */
    char *out_file, *error_file, *log_file, *log_date_format;
    bool merge_logs, time;
    enum log_format log_format;
    int64_t log_max_size;
    int log_keep;
    bool log_rotate_daily, log_compress;
};

static inline bool app_config_has_health_check(const struct app_config *config)
{
    return config->health_url || config->health_command;
}

struct primary_config {
    struct address admin, agent;
    char *control_group, *on_event;
    msec_t shutdown_delay;
    int64_t history_max_size; /* 0: nothing is recorded */
    bool move_ports;
};

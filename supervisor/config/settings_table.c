/* The definition of every setting: key, type, default, aliases and help text. */
#include "supervisor/config/settings_types.h"

#define APP(field, value_type)                                     \
    .key = #field, .type = &type_##value_type, .scope = SCOPE_APP, \
    .offset = offsetof(struct app_config, field), .section = SECTION
#define PRIMARY(field, value_type)                                     \
    .key = #field, .type = &type_##value_type, .scope = SCOPE_PRIMARY, \
    .offset = offsetof(struct primary_config, field), .section = SECTION
#define FLAG(name, value_type) \
    .key = #name, .type = &type_##value_type, .scope = SCOPE_FLAG, .section = SECTION

const struct setting setting_table[] = {
#define SECTION "The program"
    { APP(name, name), .short_flag = 'n',
      .help = "The app's name in commands. By default, its script's name." },
    { APP(namespace, name), .default_value = "default",
      .help = "A group of apps that a command can select by one name." },
    { APP(command, command), .aliases = "script exec cmd",
      .help = "The command line. It is split as in a shell, and shell syntax runs under sh." },
    { APP(cwd, path), .aliases = "directory",
      .help = "The working directory. By default the file's directory, or the caller's." },
    { APP(interpreter, program), .aliases = "exec_interpreter",
      .help = "The program that runs the script, or none. By default its #! line or extension decides." },
    { APP(interpreter_args, text), .aliases = "node_args",
      .help = "Arguments for the interpreter, inserted before the script." },
    { APP(source_map_support, bool), .default_value = "false",
      .help = "Run node with --enable-source-maps." },
    { APP(runtime, runtime), .default_value = "auto",
      .help = "The protocol between drover and the workers." },
    { APP(env, assignment),
      .help =
          "Sets a variable; in a file, write env.NAME = VALUE. --env NAME selects a PM2 file's env_NAME." },
    { APP(env_file, paths), .help = "Files of variables, read again at each reload." },
    { APP(filter_env, patterns), .help = "Inherited variables to drop: part of a name, =NAME, * for all, or "
                                         "true for all but the basic ones." },
    { APP(instance_var, variable), .default_value = "NODE_APP_INSTANCE",
      .help = "The variable that holds a worker's instance number." },
    { APP(increment_var, variable), .help = "A variable to which each worker's instance number is added." },
    { FLAG(only, patterns), .help = "The apps to select from the file; by default all." },
#undef SECTION
#define SECTION "Processes"
    { APP(workers, workers), .short_flag = 'i', .aliases = "instances", .default_value = "1",
      .help = "N, auto (one for each CPU), -N (that many fewer), or MIN..MAX to scale with the load. "
              "Without workers, spares and overlap, two copies of the app never run." },
    { APP(spares, spares), .default_value = "0",
      .help = "Started workers that receive no traffic until another exits." },
    { APP(user, user), .short_flag = 'u', .aliases = "uid",
      .help = "The user that workers run as, by name or number." },
    { APP(group, group), .aliases = "gid", .help = "The group that workers run as. By default, the user's." },
    { APP(umask, mode), .default_value = "auto",
      .help = "The workers' umask, in octal; auto keeps the primary's." },
    { APP(open_stdin, bool), .default_value = "false",
      .help = "Standard input is a pipe that never reaches EOF, instead of /dev/null." },
    { APP(nofile, count), .help = "Each worker's limit of open files." },
    { APP(nice, nice), .help = "The workers' scheduling priority, from -20 (highest) to 19." },
    { APP(cpu_affinity, cpus),
      .help = "The CPUs to run on, such as 0,2-3; auto gives each slot one of its own." },
    { APP(threadpool_size, threads), .help = "Threads in libuv's pool, for Node and native workers." },
    { APP(pid_file, path), .short_flag = 'p', .aliases = "pid",
      .help = "A file to write each worker's pid to." },
#undef SECTION
#define SECTION "Sockets"
    { APP(listen, addresses), .aliases = "port",
      .help = "Addresses to bind before any worker starts. The first port becomes PORT." },
    { APP(dispatch, dispatch), .default_value = "reuseport", .help = "How connections reach the workers." },
    { APP(sticky, bool), .default_value = "false", .help = "Keep each client address on one slot." },
    { APP(migrate_connections, bool), .default_value = "true",
      .help = "Move idle keep-alive connections out of a draining, blocked or overloaded Node or native "
              "worker." },
    { APP(port_per_worker, bool), .default_value = "false",
      .help = "Slot N listens on the port plus N, so that a proxy can select the worker." },
    { APP(share_port, label),
      .help = "Apps with the same label may listen on the same TCP address, and share its connections." },
    { APP(socket_activation, bool), .default_value = "false",
      .help = "Pass the sockets of listen as LISTEN_FDS, as systemd does." },
    { APP(adopt, bool), .default_value = "true",
      .help = "Share the ports that a plain program binds. Off by default with a schedule." },
    { APP(backlog, backlog), .default_value = "4096", .help = "The length of each socket's accept queue." },
    { APP(socket_mode, mode), .default_value = "auto", .help = "A Unix socket's permissions, in octal." },
    { APP(socket_group, group), .help = "The group that owns a Unix socket." },
#undef SECTION
#define SECTION "Starting and health"
    { APP(autostart, bool), .default_value = "true",
      .help = "Start the app when it is added; otherwise only list it." },
    { APP(wait_ready, bool), .default_value = "false",
      .help = "Send no traffic until the worker reports readiness, by process.send or READY=1." },
    { APP(ready_timeout, period), .aliases = "listen_timeout", .default_value = "60s", .flag_unit = "ms",
      .help = "How long a worker may take to become ready." },
    { APP(min_uptime, duration), .default_value = "1s", .flag_unit = "ms",
      .help =
          "A worker that has not listened is ready after this long, unless its startup is still using CPU." },
    { APP(health_url, health_url),
      .help = "A /path, or http://HOST:PORT/path, to which a healthy worker responds without an error." },
    { APP(health_command, command),
      .help = "A shell command that exits with 0 if the worker whose pid is in DROVER_PID is healthy." },
    { APP(health_interval, period), .default_value = "2s",
      .help = "The time between two probes of health_url or health_command." },
    { APP(hang_timeout, auto_duration), .default_value = "auto",
      .help =
          "Replace a worker that is unresponsive for this long; auto is 30s if it listens, off is never." },
#undef SECTION
#define SECTION "Hooks and dependencies"
    { APP(pre_deploy, command),
      .help = "A shell command that runs once before each start and reload. Its failure cancels them." },
    { APP(post_deploy, command),
      .help = "A shell command that runs once after each successful start and reload." },
    { APP(hook_timeout, period), .default_value = "10m",
      .help = "How long pre_deploy or post_deploy may run." },
    { APP(depends_on, names),
      .help = "Apps that must be ready, or have completed, before this one starts. They stop after it." },
    { APP(essential, bool), .default_value = "false",
      .help = "If this app gives up, stop all apps and exit with status 1." },
#undef SECTION
#define SECTION "Reloading"
    { APP(probation, duration), .default_value = "2s",
      .help = "How long the first new worker must stay healthy before the old ones stop." },
    { APP(rollback_window, duration), .default_value = "60s",
      .help = "How long after a reload a crash loop or a rise in errors restores the previous release." },
    { APP(overlap, toggle), .default_value = "auto",
      .help = "Start a replacement before the old worker stops; auto does if drover owns the socket." },
    { APP(batch, batch), .aliases = "parallel", .default_value = "auto",
      .help = "Workers to replace at once; auto is a quarter of them." },
#undef SECTION
#define SECTION "Deploying"
    { APP(build_command, command), .help = "A shell command that `drover deploy` runs in each new release." },
    { APP(shared_paths, relative_paths),
      .help = "Files and directories in cwd that all releases share, such as uploads, a database or .env." },
    { APP(keep_releases, count), .default_value = "5",
      .help = "How many good releases `drover deploy` keeps on disk, including the current one." },
#undef SECTION
#define SECTION "Stopping"
    { APP(drain_timeout, duration), .default_value = "30s",
      .help = "How long open requests may take before the stop signal." },
    { APP(kill_timeout, duration), .short_flag = 'k', .default_value = "10s", .flag_unit = "ms",
      .help = "The time from the stop signal to SIGKILL. A queue consumer also gets drain_timeout." },
    { APP(stop_signal, signal), .aliases = "kill_signal", .default_value = "auto",
      .help =
          "auto is SIGTERM, a known server's graceful signal, or SIGINT if a Node app handles only that." },
    { APP(stop_command, command),
      .help = "A shell command that runs instead of the stop signal, with the worker's pid in DROVER_PID." },
    { APP(shutdown_with_message, bool), .default_value = "false",
      .help = "Send a Node worker the message shutdown instead of the signal." },
    { APP(treekill, bool), .default_value = "false",
      .help = "Send the stop signal to the worker's descendants too." },
    { APP(kill_orphans, bool), .default_value = "true",
      .help = "Kill the descendants that outlive a worker. --no-treekill turns it off, as in PM2." },
#undef SECTION
#define SECTION "Restarting"
    { APP(autorestart, bool), .default_value = "true",
      .help = "Respawn a worker that exits. Off by default with a schedule." },
    { APP(stop_exit_codes, exit_codes), .help = "Exit codes after which a worker is not respawned." },
    { APP(max_restarts, count), .default_value = "0",
      .help = "Stop respawning after this many consecutive failures; 0 is never." },
    { APP(stable_uptime, duration), .default_value = "10s",
      .help = "A worker that runs for this long resets the consecutive failure count." },
    { APP(restart_delay, duration), .default_value = "0", .flag_unit = "ms",
      .help = "A delay before every respawn." },
    { APP(backoff, duration), .aliases = "exp_backoff_restart_delay", .default_value = "100ms",
      .flag_unit = "ms",
      .help = "The delay after a second consecutive failure. It doubles with each further one, up to 15s." },
    { APP(max_memory, memory), .aliases = "max_memory_restart",
      .help = "Replace a worker whose processes use more memory than this." },
    { APP(max_requests, requests), .help = "Replace a worker after this many requests." },
    { APP(max_uptime, duration), .help = "Replace a worker after this long." },
#undef SECTION
#define SECTION "Jobs and triggers"
    { APP(schedule, cron), .help = "Run the command as a job, at the times of this cron pattern." },
    { APP(timeout, duration), .help = "Stop a scheduled run that takes longer than this." },
    { APP(cron_restart, cron), .short_flag = 'c', .aliases = "cron",
      .help = "Reload the app, or start it if it is stopped, at the times of this cron pattern." },
    { APP(watch, watch), .help = "Reload when a file under these paths changes; true watches cwd." },
    { APP(ignore_watch, patterns),
      .help = "Paths that watch ignores. By default, dot files and node_modules." },
    { APP(watch_extensions, patterns), .aliases = "ext",
      .help = "Restrict watch to files with these extensions, such as js,json." },
    { APP(watch_delay, duration), .default_value = "200ms", .flag_unit = "s",
      .help = "How long files must stay unchanged before that reload." },
#undef SECTION
#define SECTION "Logs"
    { APP(out_file, path), .short_flag = 'o', .aliases = "output out out_log",
      .help = "The file for standard output; /dev/null drops it." },
    { APP(error_file, path), .short_flag = 'e', .aliases = "error err err_file err_log",
      .help = "The file for standard error; /dev/null drops it." },
    { APP(log_file, optional_path), .short_flag = 'l', .aliases = "log",
      .help = "An additional file for both streams; true puts it with the other logs." },
    { APP(merge_logs, bool), .aliases = "combine_logs", .default_value = "true",
      .help = "All workers share the files; otherwise each has its own." },
    { APP(time, bool), .default_value = "false", .help = "Start each line with the time." },
    { APP(log_date_format, text),
      .help = "Start each line with the time in this format, such as YYYY-MM-DD HH:mm:ss." },
    { APP(log_format, log_format), .aliases = "log_type", .default_value = "text",
      .help = "Write lines unchanged, or each as a JSON object." },
    { APP(log_max_size, size), .default_value = "10M", .help = "Rotate a file at this size; 0 is never." },
    { APP(log_keep, count), .default_value = "5", .help = "Rotated files to keep." },
    { APP(log_rotate_daily, bool), .default_value = "false",
      .help = "Also rotate a file at the first line of each day." },
    { APP(log_compress, bool), .default_value = "false", .help = "Compress rotated files with gzip." },
#undef SECTION
#define SECTION "The primary"
    { PRIMARY(admin, address), .help = "Serve /metrics, /livez and /readyz at this address." },
    { PRIMARY(agent, address), .help = "Serve HAProxy's agent checks at this address." },
    { PRIMARY(control_group, group), .help = "A group whose members may use the control socket too." },
    { PRIMARY(on_event, command),
      .help = "A command to run for each event, with the data in its environment." },
    { PRIMARY(shutdown_delay, duration), .default_value = "0",
      .help = "Keep serving for this long after a stop signal, while /readyz fails." },
    { PRIMARY(history_max_size, size), .default_value = "256M",
      .help = "The size limit of the history of metrics, events and crashes; 0 records none." },
    { PRIMARY(move_ports, bool), .default_value = "false",
      .help = "Bind every address to a free loopback port instead, as drills do." },

    /* PM2 compatibility flags: pm2_apply_flag handles the first three, and the others are ignored. */
    { FLAG(execute_command, bool), .short_flag = 'x' },
    { FLAG(disable_logs, bool) },
    { FLAG(disable_source_map_support, bool) },
    { FLAG(v8, bool), .aliases = "disable_trace event_loop_inspector deep_monitoring" },
    { FLAG(vizion, bool) },
    { FLAG(pmx, bool) },
    { FLAG(automation, bool) },
    { FLAG(trace, bool) },
};

const size_t setting_count = countof(setting_table);

#include "supervisor/lifecycle/launch.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/log_paths.h"
#include "supervisor/config/file_server.h"
#include "supervisor/config/nvm.h"
#include "supervisor/core/app_context.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/health/health.h"
#include "supervisor/lifecycle/capacity.h"
#include "supervisor/lifecycle/escaped_processes.h"
#include "supervisor/lifecycle/worker_process.h"
#include "supervisor/logger/logger.h"
#include "supervisor/runtime/node/node_options.h"

static void set_pm2_variables(const struct worker *worker, struct spawn_options *spawn)
{
    uint64_t restart_count = slot_history_count_restarts(&worker->app->slot_histories[worker->model.slot]);
    spawn_set_variable(spawn, "restart_time", "%lld", (long long)restart_count);
    spawn_set_variable(spawn, "unique_id", "%llx-%llx", (long long)worker->started_epoch_ms,
                       (long long)worker->id);
}

/* Makes require('pm2') connect to this primary. The library exits if it may not, so an app of another user
 * gets the variable only if it was written for PM2. */
static void set_pm2_home(const struct app_definition *definition, struct spawn_options *spawn)
{
    if (primary.has_pm2_sockets && (definition->is_from_pm2_file || !definition->config.user) &&
        !spawn_get_variable(spawn, "PM2_HOME"))
        spawn_set_variable(spawn, "PM2_HOME", "%s", primary.paths.state_directory);
}

static void set_log_paths(const struct worker *worker, struct spawn_options *spawn)
{
    struct log_paths log_paths;
    worker_log_get_slot_paths(worker->app, &worker->definition->config, worker->model.slot, &log_paths);
    const char *out = log_paths.paths[LOG_FILE_OUT], *error = log_paths.paths[LOG_FILE_ERROR];
    if (*out)
        spawn_set_variable(spawn, "pm_out_log_path", "%s", out);
    if (*error)
        spawn_set_variable(spawn, "pm_err_log_path", "%s", error);
}

static void set_environment(const struct worker *worker, struct spawn_options *spawn)
{
    const struct app_definition *definition = worker->definition;
    const struct app_config *config = &definition->config;
    int slot = worker->model.slot;
    spawn->environment = definition->env.items ?: (char *const *)&definition->env.items;
    if (config->increment_var)
        spawn_set_variable(spawn, config->increment_var, "%lld",
                           strtoll(spawn_get_variable(spawn, config->increment_var) ?: "", nullptr, 10) +
                               slot);
    if (config->instance_var)
        spawn_set_variable(spawn, config->instance_var, "%d", slot);
    spawn_set_variable(spawn, "pm_id", "%d", worker->app->slot_histories[slot].id);
    spawn_set_variable(spawn, "DROVER_APP", "%s", config->name);
    spawn_set_variable(spawn, "DROVER_SLOT", "%d", slot);
    spawn_set_variable(spawn, "DROVER_WORKER", "%lld", (long long)worker->id);
    if (definition->is_from_pm2_file)
        set_pm2_variables(worker, spawn);
    set_pm2_home(definition, spawn);
    set_log_paths(worker, spawn);
}

SHARED_MEMORY_SAFE static int apply_affinity(const void *cpus)
{
    return RAW_SYSCALL(sched_setaffinity, 0, sizeof(cpu_set_t), (long)cpus);
}

SHARED_MEMORY_SAFE static int apply_umask(const void *mask)
{
    return RAW_SYSCALL(umask, *(const int *)mask);
}

SHARED_MEMORY_SAFE static int apply_fd_limit(const void *limit)
{
    return RAW_SYSCALL(prlimit64, 0, RLIMIT_NOFILE, (long)limit);
}

SHARED_MEMORY_SAFE static int apply_nice(const void *nice)
{
    return RAW_SYSCALL(setpriority, PRIO_PROCESS, 0, *(const int *)nice);
}

SHARED_MEMORY_SAFE static int enter_directory(const void *path)
{
    return RAW_SYSCALL(chdir, (long)path);
}

static void set_affinity(const struct app_config *config, int slot, struct spawn_options *spawn)
{
    cpu_set_t allowed, selected;
    CPU_ZERO(&selected);
    for (size_t i = 0; i < config->cpu_affinity.count; i++)
        CPU_SET(config->cpu_affinity.items[i], &selected);
    if (config->pin_workers && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        for (int cpu = 0, skip = slot % CPU_COUNT(&allowed); skip >= 0; cpu++)
            if (CPU_ISSET(cpu, &allowed) && skip-- == 0)
                CPU_SET(cpu, &selected);
    if (CPU_COUNT(&selected) > 0)
        spawn_add_step(spawn, apply_affinity, &selected, sizeof selected, "cpu_affinity");
}

static void set_limits(const struct app_config *config, int slot, struct spawn_options *spawn)
{
    struct rlimit fd_limit = { config->nofile, config->nofile };
    if (config->umask != SETTING_AUTO)
        spawn_add_step(spawn, apply_umask, &(int){ config->umask }, sizeof(int), "umask");
    if (config->nofile)
        spawn_add_step(spawn, apply_fd_limit, &fd_limit, sizeof fd_limit, "nofile = %d", config->nofile);
    if (config->nice)
        spawn_add_step(spawn, apply_nice, &(int){ config->nice }, sizeof(int), "nice = %d", config->nice);
    set_affinity(config, slot, spawn);
}

/* A pipe that is open for both reading and writing is its own writer. It never reaches EOF, and the primary
 * keeps no descriptor for it. Returns the descriptor or a negative errno. */
static int open_stdin_pipe(struct error *err)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return error_sys(err, "open_stdin: create a pipe");
    AUTO_CLOSE int read_fd = fds[0];
    AUTO_CLOSE int write_fd = fds[1];
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", read_fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 ? error_sys(err, "open_stdin: open %s", path) : fd;
}

/* A private step, so that no process of another user shares the primary's memory. */
static int switch_user(void *definition, struct error *err)
{
    return app_context_set_user(definition, err);
}

static bool has_nvm_path(const struct spawn_options *spawn)
{
    bool has_path = nvm_is_named_in(spawn_get_variable(spawn, "PATH")) || nvm_is_named_in(spawn->program);
    for (char *const *argument = spawn->argv; *argument; argument++)
        has_path |= nvm_is_named_in(*argument);
    return has_path;
}

/* A respawn resolves no paths again, except for an nvm version that has been removed: without that, the
 * app could not run. */
static int remap_removed_node(void *context, struct error *err)
{
    struct spawn_options *spawn = context;
    AUTO_STRING_LIST struct string_list warnings = {};
    const char *old_path = getenv("PATH");
    AUTO_FREE char *path = old_path ? nvm_remap_search_path(old_path, &warnings) : nullptr;
    if (warnings.count > 0 && setenv("PATH", path, 1) < 0)
        return error_sys(err, "set PATH");
    spawn->program = nvm_remap_path(spawn->program, &warnings) ?: spawn->program;
    for (char **argument = (char **)spawn->argv; *argument; argument++)
        *argument = (**argument == '/' ? nvm_remap_path(*argument, nullptr) : nullptr) ?: *argument;
    if (warnings.count > 0)
        dprintf(STDERR_FILENO, "drover: %s\n", warnings.items[0]);
    return 0;
}

struct launch_context {
    struct spawn_options spawn;
    int64_t heap_limit;
};

static int apply_node_options(void *context, struct error *err)
{
    struct launch_context *launch = context;
    return node_options_apply(&launch->spawn, launch->heap_limit, err);
}

static int prepare_spawn(struct worker *worker, struct launch_context *launch, struct error *err)
{
    const struct app_definition *definition = worker->definition;
    struct spawn_options *spawn = &launch->spawn;
    escaped_processes_set_mark(worker, spawn);
    set_environment(worker, spawn);
    set_limits(&definition->config, worker->model.slot, spawn);
    if (definition->should_switch_user)
        spawn_add_private_step(spawn, switch_user, (void *)definition);
    if (has_nvm_path(spawn))
        spawn_add_private_step(spawn, remap_removed_node, spawn);
    spawn_add_step(spawn, enter_directory, definition->real_cwd, strlen(definition->real_cwd) + 1, "enter %s",
                   definition->real_cwd);
    worker->runtime->prepare_spawn(worker, spawn);
    if (definition->config.runtime != RUNTIME_NODE)
        return 0;
    launch->heap_limit = capacity_get_heap_limit(worker);
    if (!spawn->needs_private_memory && !node_options_need_files(spawn))
        return apply_node_options(launch, err);
    spawn_add_private_step(spawn, apply_node_options, launch);
    return 0;
}

static int start_process(struct worker *worker, struct error *err)
{
    const struct app_definition *definition = worker->definition;
    AUTO_CLOSE int stdin_fd = definition->config.open_stdin ? open_stdin_pipe(err) : -1;
    struct launch_context launch = {
        { .program = definition->program, .argv = definition->argv.items, .stdio = { stdin_fd, -1, -1 } }
    };
    struct spawn_options *spawn = &launch.spawn;
    /* drover's files may have moved since the definition was resolved. */
    struct path_buffer file_server_path;
    if (strcmp(spawn->argv[0], FILE_SERVER_PROGRAM) == 0) {
        file_server_path = install_path_get(FILE_SERVER_PROGRAM);
        spawn->program = file_server_path.text;
    }
    if ((definition->config.open_stdin && stdin_fd < 0) || worker_log_open(worker, spawn->stdio + 1, err) < 0)
        return -err->code;
    AUTO_CLOSE int stdout_fd = spawn->stdio[1];
    AUTO_CLOSE int stderr_fd = spawn->stdio[2];
    if (worker->runtime->open(worker, &spawn->inherited_fds, err) < 0)
        return -err->code;
    if (prepare_spawn(worker, &launch, err) == 0)
        worker->pid = worker->leader_pid = spawn_process(spawn, err);
    spawn_options_deinit(spawn);
    if (worker->leader_pid > 0)
        return 0;
    worker->runtime->close(worker);
    return -err->code;
}

int launch_worker(struct app *app, int slot, const struct generation *generation, struct error *err)
{
    struct worker *worker = worker_new(app, slot, generation);
    if (!worker)
        return error_no_memory(err);
    if (start_process(worker, err) < 0) {
        worker_free(worker);
        return -err->code;
    }
    worker_watch_leader(worker);
    worker_log_register_process(worker);
    if (worker->runtime->on_spawned)
        worker->runtime->on_spawned(worker);
    health_start_probes(worker);
    return 0;
}

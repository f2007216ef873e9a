#include "supervisor/daemon/upgrade.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "supervisor/base/allocator.h"
#include "supervisor/base/child_process.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/install_path.h"
#include "supervisor/base/serialize.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/daemon/commit_loop.h"
#include "supervisor/daemon/daemon.h"
#include "supervisor/daemon/init_process.h"
#include "supervisor/daemon/signals.h"
#include "supervisor/daemon/snapshot.h"
#include "supervisor/recorder/recorder.h"

constexpr msec_t CHECK_TIMEOUT_MS = 10000;
constexpr msec_t IDLE_POLL_INTERVAL_MS = 10;
constexpr size_t MAX_SNAPSHOT_SIZE = 1 << 30;
constexpr size_t MAX_CHECKER_OUTPUT_SIZE = 4096;
static const char CAN_RESUME_RESPONSE[] = "droverd can resume\n";

static struct {
    struct operation *operation; /* nullptr unless an upgrade is in progress */
    struct path_buffer program;
    int checker_output_fd;
    struct child_process checker; /* `droverd --can-resume` */
    ev_timer idle_timer;
    bool are_signals_blocked;
} upgrade;

static void abort_upgrade(const char *reason)
{
    event_emit(EVENT_UPGRADE, nullptr, NO_SLOT, "not upgraded: %s", reason);
    operation_fail(upgrade.operation, "%s cannot take over: %s; the current primary keeps running",
                   upgrade.program.text, reason);
    operation_release(upgrade.operation);
    upgrade.operation = nullptr;
}

static int write_snapshot(int old_program_fd, struct error *err)
{
    serialize_begin();
    AUTO_JSON json_t *snapshot = snapshot_serialize();
    serialize_set(snapshot, "old_program", serialize_fd(old_program_fd));
    return serialize_has_failed() ? error_no_memory(err) : json_to_memfd(snapshot, err);
}

[[noreturn]] static void exec_with_snapshot(const char *program, int snapshot_fd)
{
    fcntl(snapshot_fd, F_SETFD, 0);
    serialize_set_fds_inheritable(true);
    init_request_exec(program, snapshot_fd);
}

static void exec_new_program(void)
{
    recorder_prepare_upgrade();
    struct error err;
    commit_loop_flush();
    AUTO_CLOSE int old_program_fd = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int snapshot_fd = write_snapshot(old_program_fd, &err);
    if (snapshot_fd >= 0 && access(upgrade.program.text, X_OK) < 0)
        error_sys(&err, "exec");
    else if (snapshot_fd >= 0)
        exec_with_snapshot(upgrade.program.text, snapshot_fd);
    abort_upgrade(err.text);
}

/* Polls until no other operation is pending. Signals are blocked one loop iteration before the exec, so
 * that each signal that was already caught is also handled. */
static void on_idle_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    bool is_idle = operations_count_pending() == 1 && !primary.is_stopping;
    if (is_idle && upgrade.are_signals_blocked)
        exec_new_program();
    else if (primary.is_stopping)
        abort_upgrade("drover is stopping");
    upgrade.are_signals_blocked = is_idle && upgrade.operation;
    signals_set_blocked(upgrade.are_signals_blocked);
    if (!upgrade.operation)
        return;
    ev_timer_set(timer, upgrade.are_signals_blocked ? 0 : msec_to_seconds(IDLE_POLL_INTERVAL_MS), 0);
    ev_timer_start(loop, timer);
}

static void on_checker_exit(struct child_process *checker, int status)
{
    AUTO_BUFFER struct buffer output = {};
    lseek(upgrade.checker_output_fd, 0, SEEK_SET);
    buffer_read_fd(&output, upgrade.checker_output_fd, MAX_CHECKER_OUTPUT_SIZE, &(struct error){});
    close(upgrade.checker_output_fd);
    if (status == 0 && strcmp(buffer_get_text(&output), CAN_RESUME_RESPONSE) == 0) {
        ev_timer_init(&upgrade.idle_timer, on_idle_timer, 0, 0);
        ev_set_priority(&upgrade.idle_timer, EV_MINPRI);
        ev_timer_start(EV_DEFAULT, &upgrade.idle_timer);
        return;
    }
    if (output.length > 0)
        output.data[strcspn(output.data, "\n")] = '\0';
    if (*buffer_get_text(&output))
        abort_upgrade(output.data);
    else
        abort_upgrade(checker->has_timed_out ? "its --can-resume check timed out"
                                             : "it did not respond to --can-resume as droverd does");
}

static int start_checker(struct error *err)
{
    AUTO_CLOSE int snapshot_fd = write_snapshot(-1, err);
    if (snapshot_fd < 0)
        return snapshot_fd;
    AUTO_CLOSE int output_fd = memfd_create("checker-output", MFD_CLOEXEC);
    if (output_fd < 0)
        return error_sys(err, "create an anonymous file");
    struct spawn_options options = {
        .program = upgrade.program.text,
        .argv = (char *[]){ "droverd", "--can-resume", "0", nullptr },
        .stdio = { snapshot_fd, output_fd, output_fd },
    };
    upgrade.checker.on_exit = on_checker_exit;
    if (child_process_start(&upgrade.checker, &options, CHECK_TIMEOUT_MS, err) < 0)
        return -err->code;
    upgrade.checker_output_fd = take_fd(&output_fd);
    return 0;
}

void upgrade_start(const char *program, struct operation *operation)
{
    if (upgrade.operation) {
        operation_fail(operation, "another upgrade is in progress");
        return;
    }
    upgrade.operation = operation;
    operation_retain(operation);
    upgrade.program = install_path_get("droverd");
    if (program)
        snprintf(upgrade.program.text, sizeof upgrade.program.text, "%s", program);
    struct error err;
    if (start_checker(&err) < 0)
        abort_upgrade(err.text);
}

int upgrade_check_snapshot(int fd)
{
    struct error err;
    AUTO_JSON json_t *snapshot = json_from_memfd(fd, MAX_SNAPSHOT_SIZE, &err);
    if (!snapshot || snapshot_validate(snapshot, &err) < 0) {
        puts(err.text);
        return EXIT_FAILURE;
    }
    fputs(CAN_RESUME_RESPONSE, stdout);
    return EXIT_SUCCESS;
}

/* Passes the snapshot back unchanged, except that it adds `reason` and removes "old_program", which
 * prevents an exec loop. */
static void exec_old_program(json_t *snapshot, int old_program_fd, const char *reason)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", old_program_fd);
    json_object_del(snapshot, "old_program");
    json_object_set_new(snapshot, "refusal", json_from_text(reason));
    int fd = json_to_memfd(snapshot, &(struct error){});
    if (fd >= 0)
        exec_with_snapshot(path, fd);
}

int upgrade_restore_snapshot(int fd)
{
    struct error err;
    allocator_set_retry(true);
    json_t *snapshot = json_from_memfd(fd, MAX_SNAPSHOT_SIZE, &err);
    /* Until the first commit, a crash restores this snapshot again. */
    transaction_begin();
    fd_set_owner(fd, &checkpoint_root);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    close(fd);
    int old_program_fd = deserialize_fd(json_object_get(snapshot, "old_program"));
    serialize_begin();
    if (init_link->fault_count > 0 && old_program_fd >= 0)
        exec_old_program(snapshot, old_program_fd, "the new program crashed while it restored the state");
    if (!snapshot || daemon_init(&err) < 0 || snapshot_deserialize(snapshot, &err) < 0) {
        if (old_program_fd >= 0)
            exec_old_program(snapshot, old_program_fd, err.text);
        fprintf(stderr, "drover: cannot take over: %s\n", err.text);
        return EXIT_FAILURE;
    }
    close_if_open(&old_program_fd);
    serialize_begin();
    const char *failure = json_get_string(snapshot, "refusal");
    primary.upgrade_count += !failure;
    event_emit(EVENT_UPGRADE, nullptr, NO_SLOT, failure ? "not upgraded: %s" : "upgraded to %s",
               failure ?: DROVER_VERSION);
    json_decref(snapshot);
    allocator_set_retry(false);
    return daemon_run();
}

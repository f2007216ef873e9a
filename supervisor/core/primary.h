/* The global state of the primary process. */
#pragma once

#include "supervisor/base/clock.h"
#include "supervisor/base/instance_paths.h"
#include "supervisor/config/app_definition.h"

struct primary {
    struct instance_paths paths;
    struct primary_definition settings;
    bool is_foreground;
    bool is_stopping;     /* from the first stop signal on, shutdown_delay included */
    bool has_pm2_sockets; /* see api/pm2_sockets.h */
    int64_t started_epoch_ms;
    int upgrade_count, crash_count;
    int64_t predecessor_cpu_us; /* of the primaries before this process */
    json_t *config_source;      /* of `drover run`, or nullptr */
    int lock_fd;
    int fd_limit;
    int64_t last_worker_id;
    int slot_id_count; /* the number of slot ids allocated */
};

constexpr size_t RESOLVED_CONFIG_SIZE_LIMIT = 64 << 20;

extern struct primary primary;

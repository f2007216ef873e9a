/* The value types of settings, each with its parser. */
#pragma once

#include "supervisor/config/settings.h"

constexpr int MAX_NAME_LENGTH = 128;

extern const struct setting_type type_text, type_name, type_label, type_command, type_program, type_variable,
    type_names, type_patterns, type_assignment, type_path, type_paths, type_relative_paths,
    type_optional_path, type_watch, type_health_url, type_cron, type_user, type_group, type_bool, type_toggle,
    type_runtime, type_dispatch, type_log_format, type_count, type_spares, type_backlog, type_batch,
    type_nice, type_threads, type_requests, type_mode, type_exit_codes, type_cpus, type_workers,
    type_duration, type_period, type_auto_duration, type_size, type_memory, type_signal, type_address,
    type_addresses;

#include "supervisor/base/worker_record.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/buffer.h"

struct path_buffer worker_record_get_path(const struct instance_paths *paths)
{
    struct path_buffer path;
    snprintf(path.text, sizeof path.text, "%s/workers.jsonl", paths->runtime_directory);
    return path;
}

const char *worker_record_get_scope(void)
{
    static char scope[64];
    if (*scope)
        return scope;
    AUTO_BUFFER struct buffer boot_id = {};
    struct stat pid_namespace = {};
    if (buffer_read_file(&boot_id, "/proc/sys/kernel/random/boot_id", sizeof scope, &(struct error){}) == 0 &&
        stat("/proc/self/ns/pid", &pid_namespace) == 0)
        snprintf(scope, sizeof scope, "%.36s/%llu", buffer_get_text(&boot_id),
                 (unsigned long long)pid_namespace.st_ino);
    return scope;
}

#include "supervisor/base/resource_limits.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "common/buffer.h"

constexpr size_t MAX_FILE_SIZE = 16 << 20;
constexpr int MAX_CPUS = 8192;
/* cgroup v1 represents "unlimited" as a number near INT64_MAX. */
constexpr int64_t UNLIMITED_THRESHOLD = INT64_C(1) << 60;

/* The file names and labels of each value in one cgroup version. */
struct cgroup_files {
    const char *quota, *period, *period_label; /* v2 has both numbers in one file */
    const char *throttled_label;
    int throttled_per_us;
    const char *memory_limit, *memory_used, *cache_label;
};

static const struct cgroup_files cgroup_v1_files = {
    "cpu.cfs_quota_us",      "cpu.cfs_period_us",    "", "throttled_time ", 1000, "memory.limit_in_bytes",
    "memory.usage_in_bytes", "total_inactive_file ",
};
static const struct cgroup_files cgroup_v2_files = {
    "cpu.max", "cpu.max", " ", "throttled_usec ", 1, "memory.max", "memory.current", "inactive_file ",
};

static bool read_cgroup_file(const char *directory, const char *name, struct buffer *text)
{
    char path[PATH_MAX];
    struct error ignored;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    return buffer_read_file(text, path, MAX_FILE_SIZE, &ignored) == 0 && text->length > 0;
}

/* Returns the number after the first `label` in the file, or 0. */
static int64_t read_number(const char *directory, const char *name, const char *label)
{
    AUTO_BUFFER struct buffer text = {};
    const char *match = read_cgroup_file(directory, name, &text) ? strstr(text.data, label) : nullptr;
    return match ? strtoll(match + strlen(label), nullptr, 10) : 0;
}

static void apply_cpu_limit(const char *directory, const struct cgroup_files *files,
                            struct resource_limits *limits)
{
    int64_t quota = read_number(directory, files->quota, "");
    int64_t period = quota > 0 ? read_number(directory, files->period, files->period_label) : 0;
    if (period <= 0)
        return;
    double cpus = (double)quota / (double)period;
    if (limits->cpu_quota > 0 && cpus >= limits->cpu_quota)
        return;
    limits->cpu_quota = cpus;
    limits->cpu_count = (int)MIN(limits->cpu_count, (quota - 1) / period + 1);
    limits->throttled_periods = read_number(directory, "cpu.stat", "nr_throttled ");
    limits->throttled_us =
        read_number(directory, "cpu.stat", files->throttled_label) / files->throttled_per_us;
}

static void apply_memory_limit(const char *directory, const struct cgroup_files *files,
                               struct resource_limits *limits)
{
    int64_t limit = read_number(directory, files->memory_limit, "");
    if (limit <= 0 || limit > UNLIMITED_THRESHOLD)
        return;
    int64_t used = read_number(directory, files->memory_used, "") -
                   read_number(directory, "memory.stat", files->cache_label);
    used = MAX(used, 0);
    limits->memory_available = MIN(limits->memory_available, MAX(limit - used, 0));
    if (limits->memory_limit == 0 || limit < limits->memory_limit) {
        limits->memory_limit = limit;
        limits->memory_used = used;
    }
}

static bool list_contains(const char *list, const char *item)
{
    size_t length = strlen(item);
    for (;; list++) {
        size_t size = strcspn(list, ",:\n");
        if (size == length && strncmp(list, item, length) == 0)
            return true;
        list += size;
        if (*list != ',')
            return false;
    }
}

/* Returns this process's newline-terminated path in the hierarchy of `controller` ("" for v2), or nullptr. */
static const char *find_own_cgroup(const char *memberships, const char *controller)
{
    for (const char *line = memberships; (line = strchr(line, ':')); line = strchrnul(line, '\n')) {
        const char *path = strchr(line + 1, ':');
        if (path && list_contains(line + 1, controller))
            return path + 1;
    }
    return nullptr;
}

struct mount {
    char root_cgroup[PATH_MAX]; /* the mounted cgroup; in a container, often the process's own */
    char mount_point[PATH_MAX];
    const struct cgroup_files *files;
};

static void apply_ancestor_limits(const char *root, const struct mount *mount, const char *cgroup,
                                  struct resource_limits *limits,
                                  void (*apply_limit)(const char *, const struct cgroup_files *,
                                                      struct resource_limits *))
{
    if (!cgroup)
        return;
    size_t root_length = strcmp(mount->root_cgroup, "/") == 0 ? 0 : strlen(mount->root_cgroup);
    bool is_inside_mount =
        strncmp(cgroup, mount->root_cgroup, root_length) == 0 && strchr("/\n", cgroup[root_length]);
    const char *relative_path = is_inside_mount ? cgroup + root_length : "";
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s%s%.*s", root, mount->mount_point,
             (int)strcspn(relative_path, "\n"), relative_path);
    const char *mount_end = directory + MIN(strlen(root) + strlen(mount->mount_point), sizeof directory - 1);
    for (char *end = strchr(directory, '\0'); end && end >= mount_end; end = strrchr(directory, '/')) {
        *end = '\0';
        apply_limit(directory, mount->files, limits);
    }
}

static void read_mount(const char *root, const char *line, const char *memberships,
                       struct resource_limits *limits)
{
    struct mount mount;
    char type[16], options[256];
    const char *tail = strstr(line, " - cgroup");
    if (!tail || sscanf(tail, " - %15s %*s %255s", type, options) != 2 ||
        sscanf(line, "%*s %*s %*s %4095s %4095s", mount.root_cgroup, mount.mount_point) != 2)
        return;
    bool is_unified = strcmp(type, "cgroup2") == 0;
    mount.files = is_unified ? &cgroup_v2_files : &cgroup_v1_files;
    if (is_unified || list_contains(options, "cpu"))
        apply_ancestor_limits(root, &mount, find_own_cgroup(memberships, is_unified ? "" : "cpu"), limits,
                              apply_cpu_limit);
    if (is_unified || list_contains(options, "memory"))
        apply_ancestor_limits(root, &mount, find_own_cgroup(memberships, is_unified ? "" : "memory"), limits,
                              apply_memory_limit);
}

static int count_allowed_cpus(void)
{
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof sets, sets) == 0 ? CPU_COUNT_S(sizeof sets, sets) : 1;
}

void resource_limits_read(const char *root, struct resource_limits *limits)
{
    int64_t free_kib = read_number(root, "proc/meminfo", "MemAvailable:");
    *limits =
        (struct resource_limits){ .cpu_count = count_allowed_cpus(),
                                  .memory_available = free_kib > 0 ? free_kib * 1024 : UNLIMITED_THRESHOLD };
    AUTO_BUFFER struct buffer memberships = {};
    AUTO_BUFFER struct buffer mounts = {};
    if (!read_cgroup_file(root, "proc/self/cgroup", &memberships) ||
        !read_cgroup_file(root, "proc/self/mountinfo", &mounts))
        return;
    char *rest = mounts.data;
    for (char *line; (line = strsep(&rest, "\n"));)
        read_mount(root, line, memberships.data, limits);
}

/* Tests reading CPU and memory limits from a mock /proc and cgroup file system. */
#include <sched.h>

#include "supervisor/base/resource_limits.h"
#include "tests/harness/harness.h"

constexpr int MIB = 1 << 20;

static void write_cgroup_v2_mount(const char *mounted_cgroup, const char *own_cgroup)
{
    write_file("proc/meminfo", "MemTotal: 9000000 kB\nMemAvailable:    8388608 kB\n");
    write_file("proc/self/cgroup", "0::%s\n", own_cgroup);
    write_file("proc/self/mountinfo",
               "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 %s /sys/fs/cgroup rw shared:4 - cgroup2 "
               "cgroup2 rw\n",
               mounted_cgroup);
}

static struct resource_limits read_mock_limits(void)
{
    struct resource_limits limits;
    resource_limits_read(get_temp_path(""), &limits);
    return limits;
}

static void cpu_count_follows_affinity_without_lower_quota(void **)
{
    cpu_set_t allowed, single_cpu;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    write_cgroup_v2_mount("/", "/a");
    write_file("sys/fs/cgroup/a/cpu.max", "max 100000\n");
    write_file("sys/fs/cgroup/a/memory.max", "max\n");
    struct resource_limits limits = read_mock_limits();
    assert_int_equal(limits.cpu_count, CPU_COUNT(&allowed));
    assert_true(limits.cpu_quota == 0 && limits.memory_limit == 0);
    assert_int_equal(limits.memory_available, INT64_C(8192) * MIB);

    CPU_ZERO(&single_cpu);
    CPU_SET(sched_getcpu(), &single_cpu);
    write_file("sys/fs/cgroup/a/cpu.max", "6400000 100000\n");
    assert_int_equal(sched_setaffinity(0, sizeof single_cpu, &single_cpu), 0);
    limits = read_mock_limits();
    assert_int_equal(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    assert_int_equal(limits.cpu_count, 1);
    assert_true(limits.cpu_quota == 64);
}

static void limits_come_from_parent_cgroup_when_lower(void **)
{
    write_cgroup_v2_mount("/", "/a/b");
    write_file("sys/fs/cgroup/a/b/cpu.max", "400000 100000\n");
    write_file("sys/fs/cgroup/a/b/memory.max", "%d\n", 1024 * MIB);
    write_file("sys/fs/cgroup/a/cpu.max", "50000 100000\n");
    write_file("sys/fs/cgroup/a/cpu.stat", "usage_usec 9\nnr_throttled 7\nthrottled_usec 1234\n");
    write_file("sys/fs/cgroup/a/memory.max", "%d\n", 512 * MIB);
    write_file("sys/fs/cgroup/a/memory.current", "%d\n", 300 * MIB);
    write_file("sys/fs/cgroup/a/memory.stat", "active_file 5\ninactive_file %d\n", 100 * MIB);
    struct resource_limits limits = read_mock_limits();
    assert_int_equal(limits.cpu_count, 1);
    assert_true(limits.cpu_quota == 0.5);
    assert_int_equal(limits.throttled_periods, 7);
    assert_int_equal(limits.throttled_us, 1234);
    assert_int_equal(limits.memory_limit, 512 * MIB);
    assert_int_equal(limits.memory_used, 200 * MIB);
    assert_int_equal(limits.memory_available, 312 * MIB);
}

static void limits_are_read_at_mount_point_in_container(void **)
{
    write_cgroup_v2_mount("/docker/abc", "/docker/abc");
    write_file("sys/fs/cgroup/cpu.max", "150000 100000\n");
    write_file("sys/fs/cpu.max", "1000 100000\n");
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    assert_true(read_mock_limits().cpu_quota == 1.5);
    assert_int_equal(read_mock_limits().cpu_count, MIN(CPU_COUNT(&allowed), 2));
}

static void limits_are_read_per_controller_in_cgroup_v1(void **)
{
    write_file("proc/self/cgroup", "5:cpuset:/other\n4:memory:/m\n3:cpu,cpuacct:/c/d\n0::/\n");
    write_file("proc/self/mountinfo", "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                                      "32 22 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
                                      "33 22 0:29 / /cg/memory rw - cgroup cgroup rw,memory\n");
    write_file("cg/cpu,cpuacct/c/d/cpu.cfs_quota_us", "-1\n");
    write_file("cg/cpu,cpuacct/c/cpu.cfs_quota_us", "100000\n");
    write_file("cg/cpu,cpuacct/c/cpu.cfs_period_us", "100000\n");
    write_file("cg/cpu,cpuacct/c/cpu.stat", "nr_throttled 2\nthrottled_time 5000\n");
    write_file("cg/memory/memory.limit_in_bytes", "9223372036854771712\n");
    write_file("cg/memory/m/memory.limit_in_bytes", "%d\n", 256 * MIB);
    write_file("cg/memory/m/memory.usage_in_bytes", "%d\n", 56 * MIB);
    struct resource_limits limits = read_mock_limits();
    assert_int_equal(limits.cpu_count, 1);
    assert_int_equal(limits.throttled_us, 5);
    assert_int_equal(limits.memory_limit, 256 * MIB);
    assert_int_equal(limits.memory_available, 200 * MIB);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(cpu_count_follows_affinity_without_lower_quota),
        SYSTEM_TEST(limits_come_from_parent_cgroup_when_lower),
        SYSTEM_TEST(limits_are_read_at_mount_point_in_container),
        SYSTEM_TEST(limits_are_read_per_controller_in_cgroup_v1),
    };
    return RUN_TESTS(tests, argc, argv);
}

/* The test's directory and user, and the paths of build outputs and fixtures. */
#include <fts.h>
#include <grp.h>
#include <limits.h>
#include <sys/stat.h>

#include "tests/harness/internal.h"

constexpr int NOBODY_ID = 65534;

static char test_directory[32];
static bool is_unprivileged;

void create_test_directory(void)
{
    snprintf(test_directory, sizeof test_directory, "/tmp/drover-XXXXXX");
    if (!mkdtemp(test_directory) || chmod(test_directory, 0755) < 0)
        FAIL("create %s: %s", test_directory, strerror(errno));
}

void remove_test_directory(void)
{
    FTS *walk =
        fts_open((char *[]){ test_directory, nullptr }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, nullptr);
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_D)
            chmod(entry->fts_path, 0700);
        else
            remove(entry->fts_path);
    }
    if (walk)
        fts_close(walk);
    is_unprivileged = false;
}

void append_log_files(const char *name, bool with_titles, struct buffer *text)
{
    FTS *walk =
        fts_open((char *[]){ (char *)get_temp_path(name), nullptr }, FTS_PHYSICAL | FTS_NOCHDIR, nullptr);
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        const char *extension = strrchr(entry->fts_name, '.');
        if (entry->fts_info != FTS_F || !extension || strcmp(extension, ".log") != 0)
            continue;
        if (with_titles)
            buffer_printf(text, "---- %s\n", entry->fts_path);
        buffer_read_file(text, entry->fts_path, 64 << 20, &(struct error){});
    }
    if (walk)
        fts_close(walk);
}

static const char *join_path(const char *parent, const char *name)
{
    return format_text("%s%s%s", parent, *name ? "/" : "", name);
}

const char *get_temp_path(const char *name)
{
    return name[0] == '/' ? name : join_path(test_directory, name);
}

const char *get_build_path(const char *name)
{
    if (is_unprivileged)
        return join_path(get_temp_path(".build"), name);
    char path[PATH_MAX];
    if (!realpath("/proc/self/exe", path))
        FAIL("find this program: %s", strerror(errno));
    for (int level = 0; level < 3; level++) /* BUILD/tests/KIND/PROGRAM */
        *strrchr(path, '/') = '\0';
    return join_path(path, name);
}

const char *get_fixture_path(const char *name)
{
    const char *relative = join_path("tests/fixtures", name);
    char path[PATH_MAX];
    if (*name && file_exists(get_build_path(relative)))
        return get_build_path(relative);
    if (!realpath(relative, path))
        FAIL("there is no fixture %s: build it, and run tests from the repository's root", name);
    return format_text("%s", path);
}

static void chown_to_test_user(const char *path)
{
    if (is_unprivileged && chown(path, NOBODY_ID, NOBODY_ID) < 0)
        FAIL("chown %s: %s", path, strerror(errno));
}

const char *write_file(const char *name, const char *format, ...)
{
    FORMAT_ARGUMENTS(content, format);
    const char *path = get_temp_path(name);
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        const char *parent = format_text("%.*s", (int)(slash - path), path);
        if (mkdir(parent, 0755) == 0)
            chown_to_test_user(parent);
    }
    FILE *file = fopen(path, "we");
    if (!file || fputs(content, file) < 0 || fclose(file) != 0)
        FAIL("write %s: %s", path, strerror(errno));
    if (strncmp(content, "#!", 2) == 0)
        chmod(path, 0755);
    chown_to_test_user(path);
    return path;
}

const char *read_file(const char *name)
{
    struct buffer content = {};
    buffer_read_file(&content, get_temp_path(name), 1 << 30, &(struct error){});
    return autofree_text(&content);
}

bool file_exists(const char *name)
{
    return access(get_temp_path(name), F_OK) == 0;
}

void run_unprivileged(void)
{
    if (geteuid() != 0 || is_unprivileged)
        return;
    run_shell_ok("mkdir -p .build/tests && cp -R '%s' .build/tests/ && cd '%s' && "
                 "for name in drover* libdrover.so* node tests/fixtures; do "
                 "[ ! -e $name ] || cp -R --parents $name %s/.build; done && chown -R %d:%d %s",
                 get_fixture_path(""), get_build_path(""), test_directory, NOBODY_ID, NOBODY_ID,
                 test_directory);
    is_unprivileged = true;
    setenv("HOME", test_directory, 1);
    setenv("USER", "nobody", 1);
    setenv("PATH", format_text("%s:%s", get_build_path(""), getenv("PATH")), 1);
}

void switch_to_test_user(void)
{
    if (is_unprivileged && (setgroups(0, nullptr) < 0 || setgid(NOBODY_ID) < 0 || setuid(NOBODY_ID) < 0)) {
        perror("become nobody");
        _exit(126);
    }
}

#include "supervisor/client/saved_apps.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/terminal.h"
#include "supervisor/client/format.h"

constexpr int FORMAT_VERSION = 1;
constexpr int MAX_FILE_SIZE = 64 << 20;

static struct path_buffer get_file_path(const struct instance_paths *paths, const char *suffix)
{
    struct path_buffer path;
    snprintf(path.text, sizeof path.text, "%s/saved.jsonl%s", paths->state_directory, suffix);
    return path;
}

/* Parses the next JSON value and advances *text. Returns nullptr at `end`, or on a syntax error, for which
 * json_error->text is not empty. */
static json_t *parse_next_value(const char **text, const char *end, json_error_t *json_error)
{
    json_error->text[0] = '\0';
    while (*text < end && **text && strchr(" \t\r\n", **text))
        ++*text;
    if (*text == end)
        return nullptr;
    json_t *value = json_loadb(*text, (size_t)(end - *text), JSON_DISABLE_EOF_CHECK, json_error);
    *text += value ? json_error->position : 0;
    return value;
}

int saved_apps_parse(const char *text, size_t size, json_t **apps, struct error *err)
{
    const char *end = text + size;
    json_error_t json_error;
    AUTO_JSON json_t *header = parse_next_value(&text, end, &json_error);
    const json_t *digests = json_object_get(header, "digests");
    if (json_get_integer(header, "version") > FORMAT_VERSION)
        return error_set(err, EPROTO, "written by a newer drover, in format %lld",
                         json_get_integer(header, "version"));
    if (json_get_integer(header, "version") != FORMAT_VERSION || !json_is_object(digests))
        return error_set(err, EBADMSG, "corrupt: its first line is not a header");
    AUTO_JSON json_t *list = json_array();
    for (json_t *app; (app = parse_next_value(&text, end, &json_error));) {
        if (json_array_append_new(list, app) < 0)
            return error_no_memory(err);
        if (!json_get_string(app, "name") || !json_is_object(json_object_get(app, "source")))
            return error_set(err, EBADMSG, "corrupt: line %zu is not an app", json_array_size(list) + 1);
    }
    if (json_error.text[0])
        return error_set(err, EBADMSG, "corrupt: line %zu is not JSON", json_array_size(list) + 2);
    if (json_array_size(list) != json_object_size(digests))
        return error_set(err, EBADMSG, "corrupt: it contains %zu of %zu apps", json_array_size(list),
                         json_object_size(digests));
    *apps = json_incref(list);
    return 0;
}

int saved_apps_read(const struct instance_paths *paths, uid_t user, json_t **apps, struct error *err)
{
    struct path_buffer path = get_file_path(paths, "");
    AUTO_CLOSE int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return (*apps = json_array()) ? 0 : error_no_memory(err);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return error_sys(err, "%s", path.text);
    if (file.st_uid != user && file.st_uid != 0)
        return error_set(err, EPERM, "%s belongs to user %u, and its apps would run as user %u", path.text,
                         file.st_uid, user);
    AUTO_BUFFER struct buffer text = {};
    if (buffer_read_fd(&text, fd, MAX_FILE_SIZE, err) < 0 ||
        saved_apps_parse(buffer_get_text(&text), text.length, apps, err) < 0)
        return error_wrap(err, "%s", path.text);
    return 0;
}

json_t *saved_apps_read_digests(const struct instance_paths *paths)
{
    FILE *file = fopen(get_file_path(paths, "").text, "re");
    if (!file)
        return errno == ENOENT ? json_object() : nullptr;
    struct stat status;
    bool is_within_limit = fstat(fileno(file), &status) == 0 && status.st_size <= MAX_FILE_SIZE;
    AUTO_JSON json_t *header = is_within_limit ? json_loadf(file, JSON_DISABLE_EOF_CHECK, nullptr) : nullptr;
    fclose(file);
    return header ? json_incref(json_object_get(header, "digests")) : json_object();
}

static void serialize_apps(const json_t *apps, struct buffer *text)
{
    AUTO_JSON json_t *header = json_pack("{si s{}}", "version", FORMAT_VERSION, "digests");
    size_t i;
    const json_t *app;
    json_array_foreach (apps, i, app)
        if (json_object_set(json_object_get(header, "digests"), json_get_string(app, "name"),
                            json_object_get(app, "digest")) < 0)
            text->has_failed = true;
    json_print(header, text);
    buffer_puts(text, "\n");
    json_array_foreach (apps, i, app) {
        json_print(app, text);
        buffer_puts(text, "\n");
    }
}

/* Sets *apps unless the file is corrupt. */
static int read_or_back_up(const struct instance_paths *paths, uid_t owner, json_t **apps, struct error *err)
{
    int result = saved_apps_read(paths, owner, apps, err);
    if (result != -EBADMSG && result != -EPROTO && result != -EFBIG)
        return result;
    char suffix[32];
    snprintf(suffix, sizeof suffix, ".kept-%lld", (long long)clock_get_usec(CLOCK_REALTIME));
    struct path_buffer backup_path = get_file_path(paths, suffix);
    if (rename(get_file_path(paths, "").text, backup_path.text) < 0)
        return error_sys(err, "back up the corrupt file as %s", backup_path.text);
    terminal_printf(stderr, "drover: %s; it is kept as %s\n", err->text, backup_path.text);
    return 0;
}

static int write_new_file(const char *path, const struct buffer *text, uid_t owner, struct error *err)
{
    unlink(path);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || (owner != geteuid() && fchown(fd, owner, (gid_t)-1) < 0))
        return error_sys(err, "create %s for the primary's user", path);
    for (size_t written = 0; written < text->length;) {
        ssize_t size = write(fd, text->data + written, text->length - written);
        if (size < 0)
            return error_sys(err, "write %s", path);
        written += (size_t)size;
    }
    return fsync(fd) < 0 ? error_sys(err, "write %s", path) : 0;
}

/* A save that changes nothing leaves the previous list as it is. */
static int keep_previous_list(const struct instance_paths *paths, const json_t *old_apps, const json_t *apps,
                              uid_t owner, struct error *err)
{
    if (json_array_size(old_apps) == 0 || json_equal(old_apps, apps))
        return 0;
    AUTO_BUFFER struct buffer text = {};
    serialize_apps(old_apps, &text);
    if (text.has_failed)
        return error_no_memory(err);
    struct path_buffer temporary_path = get_file_path(paths, ".previous.new"),
                       path = get_file_path(paths, ".previous");
    int result = write_new_file(temporary_path.text, &text, owner, err);
    if (result == 0 && rename(temporary_path.text, path.text) < 0)
        result = error_sys(err, "replace %s", path.text);
    if (result < 0)
        unlink(temporary_path.text);
    return result;
}

static void report_dropped_apps(const struct instance_paths *paths, const json_t *old_apps,
                                const json_t *apps)
{
    AUTO_BUFFER struct buffer names = {};
    size_t i;
    const json_t *app;
    json_array_foreach (old_apps, i, app)
        if (!find_by_name(apps, json_get_string(app, "name")))
            buffer_printf(&names, "%s%s", names.length ? ", " : "", json_get_string(app, "name"));
    if (names.length)
        terminal_printf(stderr, "drover: no longer saved: %s. The previous list is kept as %s\n",
                        buffer_get_text(&names), get_file_path(paths, ".previous").text);
}

int saved_apps_write(const struct instance_paths *paths, const json_t *apps, uid_t owner, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    serialize_apps(apps, &text);
    if (text.has_failed)
        return error_no_memory(err);
    if (text.length > MAX_FILE_SIZE)
        return error_set(err, EFBIG, "the saved apps would exceed %d MB", MAX_FILE_SIZE >> 20);
    /* With the lock, all saves can use one temporary name, so interrupted saves do not accumulate files. */
    AUTO_CLOSE int directory_fd = open(paths->state_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory_fd < 0 || flock(directory_fd, LOCK_EX) < 0)
        return error_sys(err, "save in %s", paths->state_directory);
    struct path_buffer temporary_path = get_file_path(paths, ".new"), path = get_file_path(paths, "");
    int result = write_new_file(temporary_path.text, &text, owner, err);
    AUTO_JSON json_t *old_apps = nullptr;
    if (result == 0)
        result = read_or_back_up(paths, owner, &old_apps, err);
    if (result == 0)
        result = keep_previous_list(paths, old_apps, apps, owner, err);
    if (result == 0 && (rename(temporary_path.text, path.text) < 0 || fsync(directory_fd) < 0))
        result = error_sys(err, "replace %s", path.text);
    if (result < 0)
        unlink(temporary_path.text);
    else
        report_dropped_apps(paths, old_apps, apps);
    return result;
}

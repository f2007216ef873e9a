#include "supervisor/deploy/file_tree.h"

#include <archive.h>
#include <archive_entry.h>
#include <fts.h>
#include <sys/stat.h>

#include "supervisor/config/path.h"

constexpr size_t READ_BLOCK_SIZE = 64 << 10;

static void free_archive(struct archive **archive)
{
    archive_free(*archive);
}

static void free_entry(struct archive_entry **entry)
{
    archive_entry_free(*entry);
}

#define AUTO_ARCHIVE __attribute__((cleanup(free_archive)))

static int set_archive_error(struct archive *archive, struct error *err)
{
    int code = archive_errno(archive);
    bool is_system_error = code > 0 && code != EILSEQ && code != EINVAL;
    return error_set(err, EIO, "%s%s%s", archive_error_string(archive) ?: "the archive is corrupt",
                     is_system_error ? ": " : "", is_system_error ? strerror(code) : "");
}

static struct archive *create_writer(void)
{
    struct archive *writer = exit_if_null(archive_write_disk_new());
    archive_write_disk_set_options(writer, ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_PERM |
                                               ARCHIVE_EXTRACT_SECURE_SYMLINKS |
                                               ARCHIVE_EXTRACT_SECURE_NODOTDOT);
    return writer;
}

static bool has_supported_type(struct archive_entry *entry)
{
    mode_t type = archive_entry_filetype(entry);
    return type == AE_IFREG || type == AE_IFDIR || type == AE_IFLNK || archive_entry_hardlink(entry);
}

static int write_entry(struct archive *reader, struct archive *writer, struct archive_entry *entry,
                       const char *path, struct error *err)
{
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_perm(entry, (archive_entry_perm(entry) & 0777) |
                                      (archive_entry_filetype(entry) == AE_IFDIR ? S_IRWXU : 0));
    if (archive_write_header(writer, entry) < ARCHIVE_WARN)
        return set_archive_error(writer, err);
    const void *block;
    size_t size;
    la_int64_t offset;
    int status;
    while ((status = archive_read_data_block(reader, &block, &size, &offset)) == ARCHIVE_OK)
        if (size > 0 && archive_write_data_block(writer, block, size, offset) < ARCHIVE_OK)
            return set_archive_error(writer, err);
    if (status != ARCHIVE_EOF)
        return set_archive_error(reader, err);
    return archive_write_finish_entry(writer) < ARCHIVE_WARN ? set_archive_error(writer, err) : 0;
}

int file_tree_copy(const char *source, const char *destination, const struct file_scope *excluded,
                   struct error *err)
{
    AUTO_ARCHIVE struct archive *reader = exit_if_null(archive_read_disk_new());
    AUTO_ARCHIVE struct archive *writer = create_writer();
    __attribute__((cleanup(free_entry))) struct archive_entry *entry = exit_if_null(archive_entry_new());
    archive_read_disk_set_behavior(reader, ARCHIVE_READDISK_NO_XATTR | ARCHIVE_READDISK_NO_ACL |
                                               ARCHIVE_READDISK_NO_FFLAGS);
    int status = archive_read_disk_open(reader, source);
    while (status >= ARCHIVE_WARN && (status = archive_read_next_header2(reader, entry)) >= ARCHIVE_WARN &&
           status != ARCHIVE_EOF) {
        AUTO_FREE char *path = text_copy(archive_entry_pathname(entry));
        if (!has_supported_type(entry) || text_ends_with(path, "/.git") ||
            file_scope_excludes(excluded, path))
            continue;
        archive_read_disk_descend(reader);
        AUTO_FREE char *copy_path = text_printf("%s%s", destination, path + strlen(source));
        if (write_entry(reader, writer, entry, copy_path, err) < 0)
            return error_wrap(err, "copy %s", path);
    }
    if (status != ARCHIVE_EOF)
        return set_archive_error(reader, err);
    return archive_write_close(writer) < ARCHIVE_WARN ? set_archive_error(writer, err) : 0;
}

/* Returns the path of the archive's member `name`, or nullptr if it is not in `destination`. */
static char *locate_member(const char *destination, const char *name, struct error *err)
{
    AUTO_FREE char *delimited = text_printf("/%s/", name);
    if (name[0] != '/' && !strstr(delimited, "/../"))
        return path_make_absolute(destination, name);
    error_set(err, EPERM, "the path %s is outside the release", name);
    return nullptr;
}

static int extract_entry(struct archive *reader, struct archive *writer, struct archive_entry *entry,
                         const char *destination, struct error *err)
{
    const char *name = archive_entry_pathname(entry), *link_name = archive_entry_hardlink(entry);
    if (!name)
        return error_set(err, EILSEQ, "a member's name cannot be decoded");
    if (!has_supported_type(entry))
        return error_set(err, EPERM, "%s is not a file, a directory or a link", name);
    AUTO_FREE char *path = locate_member(destination, name, err);
    AUTO_FREE char *link_path = link_name ? locate_member(destination, link_name, err) : nullptr;
    if (!path || (link_name && !link_path))
        return -err->code;
    if (strcmp(path, destination) == 0)
        return 0;
    if (link_path)
        archive_entry_copy_hardlink(entry, link_path);
    return write_entry(reader, writer, entry, path, err);
}

int file_tree_extract(int fd, const char *destination, struct error *err)
{
    AUTO_ARCHIVE struct archive *reader = exit_if_null(archive_read_new());
    AUTO_ARCHIVE struct archive *writer = create_writer();
    archive_read_support_filter_all(reader);
    archive_read_support_format_tar(reader);
    archive_read_support_format_zip(reader);
    struct archive_entry *entry;
    int status = archive_read_open_fd(reader, fd, READ_BLOCK_SIZE);
    while (status >= ARCHIVE_WARN && (status = archive_read_next_header(reader, &entry)) >= ARCHIVE_WARN &&
           status != ARCHIVE_EOF && status != ARCHIVE_RETRY)
        if (extract_entry(reader, writer, entry, destination, err) < 0)
            return -err->code;
    if (status != ARCHIVE_EOF)
        return set_archive_error(reader, err);
    return archive_write_close(writer) < ARCHIVE_WARN ? set_archive_error(writer, err) : 0;
}

int file_tree_remove(const char *path, struct error *err)
{
    FTS *tree = exit_if_null(fts_open((char *[]){ (char *)path, nullptr }, FTS_PHYSICAL | FTS_XDEV, nullptr));
    int result = 0;
    for (FTSENT *entry; result == 0 && (entry = fts_read(tree));) {
        /* Go's module cache, for one, has read-only directories. */
        if (entry->fts_info == FTS_D && !(entry->fts_statp->st_mode & S_IWUSR))
            chmod(entry->fts_accpath, S_IRWXU);
        if (entry->fts_info != FTS_D && remove(entry->fts_accpath) < 0 && errno != ENOENT)
            result = error_sys(err, "remove %s", entry->fts_path);
    }
    fts_close(tree);
    return result;
}

int file_tree_set_owner(const char *path, uid_t uid, gid_t gid, struct error *err)
{
    FTS *tree = exit_if_null(fts_open((char *[]){ (char *)path, nullptr }, FTS_PHYSICAL, nullptr));
    int result = 0;
    /* A directory follows its contents, so that its new owner cannot change them during the traversal. */
    for (FTSENT *entry; result == 0 && (entry = fts_read(tree));)
        if (entry->fts_info != FTS_D && lchown(entry->fts_accpath, uid, gid) < 0 && errno != ENOENT)
            result = error_sys(err, "give %s to user %u", entry->fts_path, uid);
    fts_close(tree);
    return result;
}

int file_tree_create_directories(const char *path, struct error *err)
{
    AUTO_FREE char *prefix = text_printf("%s/", path);
    for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(prefix, 0755) < 0 && errno != EEXIST)
            return error_sys(err, "create %s", prefix);
        *slash = '/';
    }
    return 0;
}

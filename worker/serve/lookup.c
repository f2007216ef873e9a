/* Each function that returns int returns 0 or a negative errno, and leaves its file closed after an error. */
#include "worker/serve/lookup.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "worker/serve/listing.h"
#include "worker/serve/media_type.h"

/* The root is resolved once for a request, so all its files are from one release. */
struct search {
    struct lookup *lookup;
    struct open_file root;
    bool may_block;
};

static bool is_missing(int result)
{
    return result < 0 && file_get_error_status(result) == 404;
}

static bool join_path(char path[static PATH_MAX], const char *prefix, const char *suffix)
{
    if (strlen(prefix) + strlen(suffix) >= PATH_MAX)
        return false;
    stpcpy(stpcpy(path, prefix), suffix);
    return true;
}

/* RESOLVE_BENEATH refuses every absolute symlink. If the target is in the root, this opens it by its relative
 * path, for which the kernel enforces the boundary again. */
static int open_symlink_target(const struct search *search, const char *path, struct open_file *file)
{
    char link_path[PATH_MAX], root[PATH_MAX], target[PATH_MAX];
    if (!realpath(search->lookup->options->root, root) ||
        (size_t)snprintf(link_path, sizeof link_path, "%s/%s", root, path) >= sizeof link_path)
        return -EXDEV;
    size_t root_length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    /* For a missing file, glibc stores the path up to the missing component. */
    if ((!realpath(link_path, target) && errno != ENOENT) || strncmp(target, root, root_length) != 0 ||
        (target[root_length] != '/' && target[root_length] != '\0'))
        return -EXDEV;
    const char *relative_path = target + root_length + (target[root_length] == '/');
    return file_open_beneath(&search->root, *relative_path ? relative_path : ".", true, file);
}

static int open_path(const struct search *search, const char *path, struct open_file *file)
{
    int result = file_open_beneath(&search->root, *path ? path : ".", search->may_block, file);
    return result == -EXDEV ? open_symlink_target(search, path, file) : result;
}

static int open_regular_file(const struct search *search, const char *path, struct open_file *file)
{
    int result = open_path(search, path, file);
    if (result < 0 || S_ISREG(file->status.st_mode))
        return result;
    close_if_open(&file->fd);
    return -ENOENT;
}

/* Some compressors copy the modification time of their input in whole seconds. */
static bool is_variant_stale(struct timespec variant, struct timespec original)
{
    return variant.tv_sec < original.tv_sec ||
           (variant.tv_sec == original.tv_sec && variant.tv_nsec > 0 && variant.tv_nsec < original.tv_nsec);
}

/* lookup->file is the open file `path`. Replaces it with the best compressed variant, if there is one. */
static int select_variant(const struct search *search, const char *path)
{
    static const char *const suffixes[] = { [CODING_BROTLI] = ".br", [CODING_GZIP] = ".gz" };
    struct lookup *lookup = search->lookup;
    lookup->media_type = get_media_type(path);
    for (size_t i = 0; i < lookup->accepted_codings.count; i++) {
        enum content_coding coding = lookup->accepted_codings.items[i];
        char variant_path[PATH_MAX];
        struct open_file variant = { .fd = -1 };
        int result = join_path(variant_path, path, suffixes[coding])
                         ? open_regular_file(search, variant_path, &variant)
                         : -ENAMETOOLONG;
        if (result == -EAGAIN) {
            close_if_open(&lookup->file.fd);
            return result;
        }
        if (result == 0 && !is_variant_stale(variant.status.st_mtim, lookup->file.status.st_mtim)) {
            close_if_open(&lookup->file.fd);
            lookup->file = variant;
            lookup->coding = coding;
            break;
        }
        close_if_open(&variant.fd);
    }
    return 0;
}

static int find_file(const struct search *search, const char *path)
{
    return open_regular_file(search, path, &search->lookup->file) ?: select_variant(search, path);
}

static int find_directory_page(const struct search *search, int directory_fd)
{
    struct lookup *lookup = search->lookup;
    const struct request_path *path = &lookup->path;
    char index_path[PATH_MAX];
    if (!join_path(index_path, path->text, *path->text ? "/index.html" : lookup->options->homepage.text))
        return -ENAMETOOLONG;
    int result = find_file(search, index_path);
    bool needs_listing = is_missing(result) && lookup->options->has_listings;
    if (!path->has_trailing_slash && (result == 0 || needs_listing)) {
        close_if_open(&lookup->file.fd);
        lookup->status = 301;
        return 0;
    }
    if (!needs_listing)
        return result;
    lookup->media_type = get_media_type("index.html");
    return search->may_block ? listing_render(directory_fd, path->text, &lookup->listing) : -EAGAIN;
}

static int find_requested_path(const struct search *search)
{
    struct lookup *lookup = search->lookup;
    int result = open_path(search, lookup->path.text, &lookup->file);
    if (result < 0)
        return result;
    if (S_ISREG(lookup->file.status.st_mode) && !lookup->path.has_trailing_slash)
        return select_variant(search, lookup->path.text);
    AUTO_CLOSE int fd = take_fd(&lookup->file.fd);
    return S_ISDIR(lookup->file.status.st_mode) ? find_directory_page(search, fd) : -ENOENT;
}

/* A page at a nested route requests its relative assets below that route, so the root is tried for them. */
static int find_spa_fallback(const struct search *search)
{
    const struct request_path *path = &search->lookup->path;
    const char *name = get_last_segment(path->text);
    int result = name != path->text && !path->has_trailing_slash ? find_file(search, name) : -ENOENT;
    return is_missing(result) ? find_file(search, search->lookup->options->homepage.text) : result;
}

static int find_response(const struct search *search)
{
    struct lookup *lookup = search->lookup;
    int result = lookup->is_path_hidden ? -ENOENT : find_requested_path(search);
    if (is_missing(result) && lookup->options->is_spa && !lookup->is_path_hidden)
        result = find_spa_fallback(search);
    if (!is_missing(result))
        return result;
    lookup->status = 404;
    return find_file(search, "404.html") == -EAGAIN ? -EAGAIN : 0;
}

bool lookup_run(struct lookup *lookup, bool may_block)
{
    struct search search = { .lookup = lookup, .may_block = may_block };
    lookup->status = 200;
    lookup->file.fd = -1;
    lookup->coding = CODING_IDENTITY;
    lookup->listing = (struct buffer){};
    int result =
        file_open_directory(lookup->options->root, may_block, &search.root) ?: find_response(&search);
    close_if_open(&search.root.fd);
    if (result < 0)
        lookup->status = file_get_error_status(result);
    return may_block || result != -EAGAIN;
}

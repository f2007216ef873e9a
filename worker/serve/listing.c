#include "worker/serve/listing.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "worker/serve/request_path.h"

static void append_html_text(struct buffer *page, const char *text)
{
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor; cursor++) {
        if (*cursor < ' ' || strchr("&<>\"'", *cursor))
            buffer_printf(page, "&#%d;", *cursor);
        else
            buffer_append(page, cursor, 1);
    }
}

static int is_listed(const struct dirent *entry)
{
    return !is_hidden_name(entry->d_name);
}

static void append_entry(struct buffer *page, int fd, const struct dirent *entry)
{
    struct stat status;
    bool is_directory =
        entry->d_type == DT_DIR ||
        (entry->d_type == DT_UNKNOWN && fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
         S_ISDIR(status.st_mode));
    const char *suffix = is_directory ? "/" : "";
    buffer_puts(page, "<li><a href=\"./");
    request_path_encode(entry->d_name, page);
    buffer_printf(page, "%s\">", suffix);
    append_html_text(page, entry->d_name);
    buffer_printf(page, "%s</a></li>\n", suffix);
}

int listing_render(int fd, const char *path, struct buffer *page)
{
    AUTO_FREE struct dirent **entries = nullptr;
    int entry_count = scandirat(fd, ".", &entries, is_listed, versionsort);
    if (entry_count < 0)
        return -errno;
    buffer_puts(page, "<!doctype html>\n<meta charset=\"utf-8\">\n"
                      "<meta name=\"viewport\" content=\"width=device-width\">\n<title>/");
    append_html_text(page, path);
    buffer_puts(page, "</title>\n<h1>/");
    append_html_text(page, path);
    buffer_printf(page, "</h1>\n<ul>\n%s", *path ? "<li><a href=\"../\">../</a></li>\n" : "");
    for (int i = 0; i < entry_count; i++) {
        append_entry(page, fd, entries[i]);
        free(entries[i]);
    }
    buffer_puts(page, "</ul>\n");
    return page->has_failed ? -ENOMEM : 0;
}

/* Opens files for responses. With `may_block` false, a function can be called on the loop: it returns -EAGAIN
 * unless the kernel can complete it from memory, and the caller then repeats it on a thread. */
#pragma once

#include <sys/stat.h>

#include "common/util.h"

struct open_file {
    int fd; /* or -1 */
    struct stat status;
    bool is_local; /* its file system needs no server or daemon to open, stat, close or read cached pages */
};

/* These return 0 or a negative errno. They open files of any type for reading, and never wait for a FIFO's
 * writer. */
[[nodiscard]] int file_open(const char *path, bool may_block, struct open_file *file);
/* Opens `path` only as the `directory` of file_open_beneath. Of `status`, it sets only st_dev. */
[[nodiscard]] int file_open_directory(const char *path, bool may_block, struct open_file *directory);
/* Returns -EXDEV if `path` leaves `directory`, by .. or by a symlink, or contains an absolute symlink. */
[[nodiscard]] int file_open_beneath(const struct open_file *directory, const char *path, bool may_block,
                                    struct open_file *file);

/* Whether the size or modification time of `file` differs from its `status`. */
bool file_has_changed(const struct open_file *file);
/* Must be called on the loop. Does nothing if `file` is closed. */
void file_close(struct open_file *file);
/* Returns the HTTP status for the negative errno `result`. */
int file_get_error_status(int result);

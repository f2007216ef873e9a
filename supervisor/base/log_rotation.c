#include "supervisor/base/log_rotation.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>

#include "common/util.h"

constexpr int LOCK_TIMEOUT_MS = 200;

static const char *const suffixes[] = { "", LOG_GZIP_SUFFIX };

struct path_buffer log_rotation_build_name(const char *name, int rotation_index, const char *suffix)
{
    struct path_buffer result;
    if (rotation_index > 0)
        snprintf(result.text, sizeof result.text, "%s.%d%s", name, rotation_index, suffix);
    else
        snprintf(result.text, sizeof result.text, "%s%s", name, suffix);
    return result;
}

int log_rotation_shift_files(int directory_fd, const char *name, int keep_count)
{
    for (int rotation_index = keep_count; rotation_index >= 0; rotation_index--) {
        for (size_t i = 0; i < (rotation_index > 0 ? countof(suffixes) : 1); i++) {
            struct path_buffer old_name = log_rotation_build_name(name, rotation_index, suffixes[i]),
                               new_name = log_rotation_build_name(name, rotation_index + 1, suffixes[i]);
            /* The oldest file is unlinked first: on a rename over an existing file, ext4 flushes the whole
             * renamed file. */
            int result = rotation_index == keep_count
                             ? unlinkat(directory_fd, old_name.text, 0)
                             : renameat(directory_fd, old_name.text, directory_fd, new_name.text);
            if (result < 0 && errno != ENOENT && (i == 0 || errno != ENAMETOOLONG))
                return -errno;
        }
    }
    return 0;
}

bool log_rotation_lock(int fd)
{
    for (int elapsed_ms = 0; flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK; elapsed_ms++) {
        if (elapsed_ms == LOCK_TIMEOUT_MS)
            return false;
        usleep(1000);
    }
    return true;
}

int log_rotation_remove_copies(int directory_fd, const char *name)
{
    for (int rotation_index = 1, last_found_index = 0; rotation_index <= last_found_index + MAX_ROTATION_GAP;
         rotation_index++) {
        for (size_t i = 0; i < countof(suffixes); i++) {
            if (unlinkat(directory_fd, log_rotation_build_name(name, rotation_index, suffixes[i]).text, 0) ==
                0)
                last_found_index = rotation_index;
            else if (errno != ENOENT && errno != ENAMETOOLONG)
                return -errno;
        }
    }
    return 0;
}

/* Locates drover's programs and the Node preload, which share one directory in build/ and when installed. */
#pragma once

#include <limits.h>

struct path_buffer {
    char text[PATH_MAX];
};

/* Returns the path of `name`, such as "droverd" or "node/preload.js", in the directory from which this
 * program was started, even if that directory has been replaced. If it has been moved instead, the path is in
 * its new location. */
struct path_buffer install_path_get(const char *name);
/* Call it before an exec of a program file that may have been deleted, such as /proc/self/exe: that program
 * then uses this one's directory. Returns the result of setenv. */
int install_path_export(void);

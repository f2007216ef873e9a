#include "supervisor/core/primary.h"

struct primary primary = { .lock_fd = -1 };

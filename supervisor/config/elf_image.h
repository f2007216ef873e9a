/* Detects libdrover in an ELF executable, by its note or a DT_NEEDED entry. */
#pragma once

#include "common/util.h"

bool elf_has_libdrover(const void *bytes, size_t size);
bool file_has_libdrover(const char *path);

/* Writes the Prometheus text exposition format, version 0.0.4. */
#pragma once

#include "common/buffer.h"

void exposition_append_family(struct buffer *text, const char *name, const char *type, const char *help);
/* Appends name="value", escaped. */
void exposition_append_label(struct buffer *text, const char *name, const char *value);
/* Appends a space, `value` and a newline. */
void exposition_append_value(struct buffer *text, double value);

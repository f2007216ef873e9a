/* Event formatting shared by `events` and `top`. */
#pragma once

#include "supervisor/base/terminal.h"

enum text_style event_get_style(const json_t *event);
/* Appends the app, slot and text of `event` to `text`, unescaped. */
void event_format_description(const json_t *event, struct buffer *text);

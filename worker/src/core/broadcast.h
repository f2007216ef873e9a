/* Broadcasts between an app's workers. A payload is the topic, a NUL and the bytes. The primary relays it
 * without parsing it. */
#pragma once

#include "worker/src/core/ipc_channel.h"

ipc_handler broadcast_on_message, broadcast_on_dropped;

#include "worker/src/net/drain_observer.h"

const struct drain_observer *drain_observer;

#include "supervisor/dispatch/dispatch_observer.h"

const struct dispatch_observer *dispatch_observer;

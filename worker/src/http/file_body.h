/* Sends a range of a file as a response, in constant memory. The loop sends only pages that are known to be
 * in the page cache; libuv's threads load the others. */
#pragma once

#include "worker/src/http/file_open.h"
#include "worker/src/http/http.h"

struct file_response {
    int status;
    off_t offset, end;
    /* If set, the response completes only if the file is unchanged after its last read. A change closes the
     * connection or, if the head is not written yet, returns the request to this handler. */
    drover_handler *on_changed;
    void *context;
};

/* Takes ownership of `request` and of the descriptor of `file`, which must be a regular file. */
void file_body_send(struct drover_request *request, struct open_file *file, struct file_response response);

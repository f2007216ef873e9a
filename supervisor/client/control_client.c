#include "supervisor/client/control_client.h"

#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <string.h>

#include "supervisor/base/control_protocol.h"
#include "supervisor/base/recovery_socket.h"
#include "supervisor/base/string_list.h"

constexpr size_t READ_SIZE = 32 << 10;
constexpr int MAX_RESPONSE_SIZE = 256 << 20;
constexpr int MAX_RETRIES = 20;
constexpr msec_t RESPONSE_TIMEOUT_MS = 20000;

static int connect_to_socket(struct client *client, const struct instance_paths *paths, struct error *err)
{
    struct address address;
    AUTO_CLOSE int directory_fd = instance_paths_get_control_address(paths, &address, err);
    AUTO_CLOSE int fd = -1;
    if (directory_fd >= 0) {
        fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        struct ucred peer;
        socklen_t size = sizeof peer;
        if (fd >= 0 && TEMP_FAILURE_RETRY(connect(fd, &address.any, address.length)) == 0 &&
            getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
            client->fd = take_fd(&fd);
            client->pid = peer.pid;
            client->uid = peer.uid;
            return 0;
        }
        error_sys(err, "connect to the primary in %s", paths->runtime_directory);
    }
    if (err->code == ENOENT || err->code == ECONNREFUSED)
        return error_set(err, ESRCH, "no primary is running in %s", paths->runtime_directory);
    if (err->code == EACCES)
        return error_set(err, EACCES,
                         "permission denied: the primary in %s accepts only its owner, root and its "
                         "control_group",
                         paths->runtime_directory);
    return -err->code;
}

static int connect_to_primary(struct client *client, const struct instance_paths *paths, struct error *err)
{
    int result = connect_to_socket(client, paths, err);
    int recovery_result = result == -ESRCH ? recovery_socket_request(paths->runtime_directory, err) : 0;
    if (recovery_result < 0)
        return recovery_result;
    return recovery_result > 0 ? connect_to_socket(client, paths, err) : result;
}

int client_connect(struct client *client, const struct instance_paths *paths, struct error *err)
{
    client_close(client);
    if (paths) {
        memmove(&client->paths, paths, sizeof *paths);
        return connect_to_primary(client, paths, err);
    }
    if (instance_paths_locate(&client->paths, err) < 0)
        return -err->code;
    int result = connect_to_primary(client, &client->paths, err);
    struct instance_paths service_paths;
    struct error ignored;
    /* An error from the system service, such as EACCES, is not reported: the user did not address it. */
    if (result == 0 || !instance_paths_locate_service(&service_paths) ||
        connect_to_primary(client, &service_paths, &ignored) < 0)
        return result;
    client->paths = service_paths;
    return 0;
}

void client_close(struct client *client)
{
    close_if_open(&client->fd);
    buffer_free(&client->input);
}

uid_t client_get_primary_uid(const struct client *client)
{
    return client->fd >= 0 ? client->uid : geteuid();
}

int client_become_primary_user(const struct client *client, struct error *err)
{
    if (client->uid == geteuid())
        return 0;
    const struct passwd *user = getpwuid(client->uid);
    if (geteuid() != 0 || !user)
        return error_set(err, EPERM, "the primary runs as user %u: run this command as that user%s",
                         client->uid, user ? ", or as root" : "");
    return initgroups(user->pw_name, user->pw_gid) < 0 || setgid(user->pw_gid) < 0 || setuid(user->pw_uid) < 0
               ? error_sys(err, "become the primary's user %s", user->pw_name)
               : 0;
}

int client_send(struct client *client, json_t *request, struct error *err)
{
    AUTO_JSON json_t *owned = request;
    if (!request)
        return error_set(err, EINVAL, "cannot build the request: invalid UTF-8 or out of memory");
    AUTO_BUFFER struct buffer line = {};
    json_print(request, &line);
    buffer_puts(&line, "\n");
    if (line.has_failed)
        return error_no_memory(err);
    if (line.length > MAX_CONTROL_REQUEST_BYTES)
        return error_set(err, EMSGSIZE, "the request exceeds the limit of %d MB",
                         MAX_CONTROL_REQUEST_BYTES >> 20);
    for (size_t sent = 0; sent < line.length;) {
        ssize_t size =
            TEMP_FAILURE_RETRY(send(client->fd, line.data + sent, line.length - sent, MSG_NOSIGNAL));
        /* The primary may have sent an error before it closed the connection; the next read returns it. */
        if (size < 0)
            return errno == EPIPE || errno == ECONNRESET ? 0 : error_sys(err, "write to the primary");
        sent += (size_t)size;
    }
    return 0;
}

static int read_input(struct client *client, msec_t timeout, struct error *err)
{
    struct pollfd poll_fd = { .fd = client->fd, .events = POLLIN };
    if (timeout >= 0 && TEMP_FAILURE_RETRY(poll(&poll_fd, 1, (int)timeout)) <= 0)
        return error_set(err, EAGAIN, "the primary (pid %d) does not respond: it may be paused", client->pid);
    if (client->input.length > MAX_RESPONSE_SIZE)
        return error_set(err, EMSGSIZE, "the primary's response exceeds %d MB", MAX_RESPONSE_SIZE >> 20);
    char *destination = buffer_reserve(&client->input, READ_SIZE);
    if (!destination)
        return error_no_memory(err);
    ssize_t size = TEMP_FAILURE_RETRY(read(client->fd, destination, READ_SIZE));
    if (size <= 0)
        return error_set(err, ECONNRESET, "the primary closed the connection before it responded");
    buffer_commit(&client->input, (size_t)size);
    return 0;
}

int client_receive(struct client *client, msec_t timeout, json_t **line, struct error *err)
{
    struct buffer *input = &client->input;
    const char *end;
    for (size_t scanned_size = 0;
         !(end = memchr(buffer_get_text(input) + scanned_size, '\n', input->length - scanned_size));) {
        scanned_size = input->length;
        if (read_input(client, timeout, err) < 0)
            return -err->code;
    }
    size_t length = (size_t)(end - input->data);
    json_error_t json_error;
    *line = json_loadb(input->data, length, JSON_ALLOW_NUL, &json_error);
    buffer_consume(input, length + 1);
    return *line ? 0 : error_set(err, EPROTO, "the primary's response is not JSON: %s", json_error.text);
}

/* Reconnects, and returns true if `request` can be sent again. A running primary that closes the
 * connection without a response has not executed the request: it reached its session limit, or was
 * upgraded. */
static bool reconnect_for_retry(struct client *client, const json_t *request)
{
    pid_t pid = client->pid;
    struct error ignored;
    return strcmp(json_get_string(request, "do"), "upgrade") != 0 &&
           client_connect(client, &client->paths, &ignored) == 0 && client->pid == pid;
}

static int send_with_retries(struct client *client, json_t *request, json_t **first_line, struct error *err)
{
    for (int attempt = 0;; attempt++) {
        if (client_send(client, json_incref(request), err) < 0)
            return -err->code;
        /* All other requests wait for workers, and are bounded by the apps' own timeouts. */
        bool has_timeout = is_word_in_list(json_get_string(request, "do"),
                                           "ping status sources metrics signal reset reopen kill");
        int result = client_receive(client, has_timeout ? RESPONSE_TIMEOUT_MS : -1, first_line, err);
        if (result != -ECONNRESET || attempt == MAX_RETRIES || !reconnect_for_retry(client, request))
            return result;
    }
}

int client_request(struct client *client, json_t *request, client_progress_callback *progress, void *context,
                   json_t **result, struct error *err)
{
    AUTO_JSON json_t *owned = request;
    for (bool is_first_line = true;; is_first_line = false) {
        AUTO_JSON json_t *line = nullptr;
        if ((is_first_line ? send_with_retries(client, request, &line, err)
                           : client_receive(client, -1, &line, err)) < 0)
            return -err->code;
        const char *error_text = json_get_string(line, "error");
        if (error_text) {
            /* The text may include a worker's stderr and exceed struct error, so *result gets all of it. */
            if (result)
                *result = json_incref(json_object_get(line, "error"));
            return error_set(err, EREMOTEIO, "%s", error_text);
        }
        json_t *value = json_object_get(line, "result");
        if (value) {
            if (result)
                *result = json_incref(value);
            return 0;
        }
        value = json_object_get(line, "progress");
        if (value && progress)
            progress(context, value);
    }
}

int client_request_once(const struct instance_paths *paths, json_t *request, json_t **result,
                        struct error *err)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    if (client_connect(&client, paths, err) < 0) {
        json_decref(request);
        return -err->code;
    }
    return client_request(&client, request, nullptr, nullptr, result, err);
}

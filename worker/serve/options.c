#include "worker/serve/options.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "worker/serve/request_headers.h"

/* An empty variable counts as unset. */
static const char *get_variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* Leaves *is_enabled unchanged if the variable `name` is unset. */
static int read_boolean(const char *name, bool *is_enabled, struct error *err)
{
    static const char *const words[] = { "false", "true", "0", "1", "no", "yes", "off", "on" };
    const char *value = get_variable(name, words[*is_enabled]);
    for (size_t i = 0; i < countof(words); i++) {
        if (strcasecmp(value, words[i]) == 0) {
            *is_enabled = i % 2;
            return 0;
        }
    }
    return error_set(err, EINVAL, "%s is \"%s\", and must be true or false", name, value);
}

static int read_credentials(struct buffer *credentials, struct error *err)
{
    const char *username = get_variable("PM2_SERVE_BASIC_AUTH_USERNAME", nullptr),
               *password = get_variable("PM2_SERVE_BASIC_AUTH_PASSWORD", nullptr);
    bool is_enabled = username || password;
    if (read_boolean("PM2_SERVE_BASIC_AUTH", &is_enabled, err) < 0)
        return -err->code;
    if (!is_enabled)
        return 0;
    if (!username || !password)
        return error_set(err, EINVAL, "basic authentication needs %s",
                         username ? "--basic-auth-password or PM2_SERVE_BASIC_AUTH_PASSWORD"
                                  : "--basic-auth-username or PM2_SERVE_BASIC_AUTH_USERNAME");
    return credentials_encode(username, password, credentials) ? 0 : error_no_memory(err);
}

static int set_root(struct serve_options *options, const char *base_directory, const char *directory,
                    struct error *err)
{
    bool has_base = base_directory && *directory != '/';
    size_t length = snprintf(options->root, sizeof options->root, "%s%s%s", has_base ? base_directory : "",
                             has_base ? "/" : "", directory);
    return length < sizeof options->root
               ? 0
               : error_set(err, ENAMETOOLONG, "the directory's path is longer than %d bytes", PATH_MAX - 1);
}

static int set_address(struct serve_options *options, const char *port, struct error *err)
{
    const char *host = get_variable("PM2_SERVE_HOST", "0.0.0.0");
    bool needs_brackets = strchr(host, ':') && *host != '[';
    if (port[strspn(port, "0123456789")])
        return error_set(err, EINVAL, "the port \"%s\" is not a number", port);
    snprintf(options->address, sizeof options->address, needs_brackets ? "[%s]:%s" : "%s:%s", host, port);
    return 0;
}

static int set_homepage(struct serve_options *options, struct error *err)
{
    const char *homepage = get_variable("PM2_SERVE_HOMEPAGE", "index.html");
    AUTO_BUFFER struct buffer target = {};
    buffer_puts(&target, "/");
    request_path_encode(homepage, &target);
    if (target.has_failed || request_path_parse(target.data, &options->homepage) != 0 ||
        options->homepage.has_trailing_slash)
        return error_set(err, EINVAL, "PM2_SERVE_HOMEPAGE is \"%s\", and must name a file in the directory",
                         homepage);
    return 0;
}

int serve_options_parse(int argc, char **argv, const char *base_directory, struct serve_options *options,
                        struct error *err)
{
    const char *operands[] = { get_variable("PM2_SERVE_PATH", "."), get_variable("PM2_SERVE_PORT", "8080") };
    size_t operand_count = 0;
    if (read_boolean("PM2_SERVE_SPA", &options->is_spa, err) < 0 ||
        read_boolean("PM2_SERVE_FTP", &options->has_listings, err) < 0)
        return -err->code;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--spa") == 0)
            options->is_spa = true;
        else if (strcmp(argv[i], "--ftp") == 0)
            options->has_listings = true;
        else if (argv[i][0] != '-' && operand_count < countof(operands))
            operands[operand_count++] = argv[i];
        else
            return error_set(err, EINVAL,
                             "unexpected argument \"%.*s\"; expected [DIRECTORY [PORT]] [--spa] [--ftp]",
                             (int)strcspn(argv[i], "="), argv[i]);
    }
    if (set_root(options, base_directory, operands[0], err) < 0 ||
        set_address(options, operands[1], err) < 0 || set_homepage(options, err) < 0)
        return -err->code;
    return read_credentials(&options->credentials, err);
}

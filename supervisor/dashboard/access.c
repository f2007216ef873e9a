#include "supervisor/dashboard/access.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "supervisor/config/text.h"

constexpr size_t RANDOM_BYTE_COUNT = 24;

static int generate_token(char *token, struct error *err)
{
    unsigned char bytes[RANDOM_BYTE_COUNT];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
        return error_sys(err, "generate the token");
    for (size_t i = 0; i < sizeof bytes; i++)
        sprintf(token + 2 * i, "%02x", bytes[i]);
    return 0;
}

static int read_token(char *token, const char *path, struct error *err)
{
    static const char whitespace[] = " \t\r\n";
    static const char url_safe_characters[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.~+/=";
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return error_sys(err, "read %s", path);
    if (file.st_mode & (S_IROTH | S_IWOTH))
        return error_set(err, EPERM, "%s is accessible to every user: run `chmod o= %s`", path, path);
    AUTO_BUFFER struct buffer contents = {};
    if (buffer_read_fd(&contents, fd, 4096, err) < 0)
        return error_wrap(err, "%s", path);
    const char *text = buffer_get_text(&contents);
    if (text_starts_with(text, "\xEF\xBB\xBF"))
        text += 3;
    text += strspn(text, whitespace);
    size_t length = strspn(text, url_safe_characters);
    if (length < MIN_TOKEN_LENGTH || length > MAX_TOKEN_LENGTH ||
        text[length + strspn(text + length, whitespace)])
        return error_set(err, EINVAL, "%s must contain a token of %zu to %zu hex or base64 characters", path,
                         MIN_TOKEN_LENGTH, MAX_TOKEN_LENGTH);
    sprintf(token, "%.*s", (int)length, text);
    return 0;
}

int access_init_token(struct access_policy *policy, const char *token_path, struct error *err)
{
    if (generate_token(policy->token, err) < 0)
        return -err->code;
    if (!token_path)
        return 0;
    AUTO_CLOSE int fd = open(token_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno == EEXIST ? read_token(policy->token, token_path, err)
                               : error_sys(err, "create %s", token_path);
    if (dprintf(fd, "%s\n", policy->token) >= 0)
        return 0;
    error_sys(err, "write %s", token_path);
    unlink(token_path);
    return -err->code;
}

static bool is_name_listed(const char *name, const char *names)
{
    for (const char *cursor = names ?: ""; *(cursor += strspn(cursor, ", "));) {
        size_t length = strcspn(cursor, ", ");
        if (length == strlen(name) && strncasecmp(cursor, name, length) == 0)
            return true;
        cursor += length;
    }
    return false;
}

/* DNS rebinding needs a name, so IP addresses are accepted. The port is ignored, because a tunnel may change
 * it. */
bool access_is_host_allowed(const struct access_policy *policy, const char *host)
{
    if (!host)
        return false;
    bool is_ipv6 = *host == '[';
    size_t length = strcspn(host + is_ipv6, is_ipv6 ? "]" : ":");
    const char *port = host + is_ipv6 + length;
    if (is_ipv6 && *port++ != ']')
        return false;
    if (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")]))
        return false;
    AUTO_FREE char *name = text_printf("%.*s", (int)length, host + is_ipv6);
    struct in6_addr ipv6;
    struct in_addr ipv4;
    if (is_ipv6)
        return inet_pton(AF_INET6, name, &ipv6) == 1 &&
               (!policy->is_loopback_only || IN6_IS_ADDR_LOOPBACK(&ipv6));
    if (is_name_listed(name, "localhost") || is_name_listed(name, policy->allowed_hosts))
        return true;
    return inet_pton(AF_INET, name, &ipv4) == 1 &&
           (!policy->is_loopback_only || ntohl(ipv4.s_addr) >> 24 == IN_LOOPBACKNET);
}

bool access_is_origin_allowed(const char *origin, const char *host)
{
    return !origin || ((text_starts_with(origin, "http://") || text_starts_with(origin, "https://")) &&
                       strcasecmp(strstr(origin, "//") + 2, host) == 0);
}

bool access_is_authorized(const struct access_policy *policy, const char *authorization)
{
    static const char scheme[] = "Bearer ";
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return false;
    const char *token = authorization + strlen(scheme);
    size_t length = strlen(policy->token);
    if (strlen(token) != length)
        return false;
    /* The duration must not depend on the index of the first difference. */
    volatile unsigned difference = 0;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)token[i] ^ (unsigned char)policy->token[i];
    return difference == 0;
}

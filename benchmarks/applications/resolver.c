/* Preloaded into the applications: a slow name server, without a query that leaves the machine. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef int lookup(const char *, const char *, const struct addrinfo *, struct addrinfo **);

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
    int is_slow = name && !strcmp(name, "slow-dns.test");
    if (is_slow && !(numeric.ai_flags & AI_NUMERICHOST)) {
        /* glibc waits for an answer in the same way. */
        struct pollfd answer = {socket(AF_INET, SOCK_DGRAM, 0), POLLIN, 0};
        poll(&answer, 1, 500);
        close(answer.fd);
        name = "127.0.0.1";
    }
    numeric.ai_flags |= AI_NUMERICHOST; /* any other name fails here */
    return ((lookup *)dlsym(RTLD_NEXT, "getaddrinfo"))(name, service, &numeric, found);
}

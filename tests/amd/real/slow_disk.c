/* Preloaded, it makes each opening of a pin file take 10 ms, as a busy network file system may. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

FILE *fopen(const char *path, const char *mode) {
    if (strstr(path, "-override.")) usleep(10000);
    return ((FILE * (*)(const char *, const char *)) dlsym(RTLD_NEXT, "fopen"))(path, mode);
}

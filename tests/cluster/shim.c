/* Preloaded, it makes this host's file system act like a cluster's, and records its use.
 *
 *   SHIM_FLOCK=none   flock fails, as on Lustre mounted without it
 *   SHIM_FLOCK=FOLDER flock holds only among processes with the same PJM_JOBID, as on LLIO
 *   SHIM_RECORD=FILE  gains a line for each use of a path: rank, process, kind and path
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define DESCRIPTORS 4096

static int stand_ins[DESCRIPTORS]; /* The file of this job's that is locked in place of each. */

static int plain_open(const char *path, int flags) {
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_CREAT | O_CLOEXEC, 0666);
}

int flock(int descriptor, int operation) {
    const char *mode = getenv("SHIM_FLOCK"), *job = getenv("PJM_JOBID");
    struct stat status;
    if (mode && !strcmp(mode, "none")) return errno = ENOSYS, -1;
    if (mode && job && descriptor < DESCRIPTORS && !fstat(descriptor, &status)) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s-%lu", mode, job, (unsigned long)status.st_ino);
        if (!stand_ins[descriptor]) stand_ins[descriptor] = plain_open(path, O_RDWR);
        descriptor = stand_ins[descriptor];
    }
    return syscall(SYS_flock, descriptor, operation);
}

int close(int descriptor) {
    if (descriptor >= 0 && descriptor < DESCRIPTORS && stand_ins[descriptor]) {
        syscall(SYS_close, stand_ins[descriptor]);
        stand_ins[descriptor] = 0;
    }
    return syscall(SYS_close, descriptor);
}

static void record(const char *kind, const char *path) {
    const char *file = getenv("SHIM_RECORD"), *rank = getenv("PMI_RANK");
    if (!file || !path) return;
    char line[4400];
    int before = errno, out = plain_open(file, O_WRONLY | O_APPEND);
    int length = snprintf(line, sizeof line, "%s\t%d\t%s\t%.4096s\n", rank ? rank : "-", getpid(), kind, path);
    if (write(out, line, length) != length) abort();
    syscall(SYS_close, out);
    errno = before;
}

#define OPEN(name, ...)                                          \
    {                                                            \
        va_list rest;                                            \
        va_start(rest, flags);                                   \
        mode_t mode = va_arg(rest, mode_t);                      \
        va_end(rest);                                            \
        record(flags & O_CREAT ? "create" : "open", path);       \
        return REAL(name)(__VA_ARGS__, flags, mode);             \
    }

int open(const char *path, int flags, ...) OPEN(open, path)
int open64(const char *path, int flags, ...) OPEN(open64, path)
int openat(int folder, const char *path, int flags, ...) OPEN(openat, folder, path)
int openat64(int folder, const char *path, int flags, ...) OPEN(openat64, folder, path)

FILE *fopen(const char *path, const char *mode) {
    record(mode[0] == 'r' ? "open" : "create", path);
    return REAL(fopen)(path, mode);
}

FILE *fopen64(const char *path, const char *mode) {
    record(mode[0] == 'r' ? "open" : "create", path);
    return REAL(fopen64)(path, mode);
}

int mkdir(const char *path, mode_t mode) { return record("mkdir", path), REAL(mkdir)(path, mode); }
DIR *opendir(const char *path) { return record("list", path), REAL(opendir)(path); }

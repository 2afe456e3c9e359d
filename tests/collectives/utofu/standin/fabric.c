/* How processes find and wake each other, and learn of a death: through one file each. */
#include "standin.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

unsigned standin_self;

static int folder;
static struct {
    struct node *node;
    int file;
} peers[MAX_NODES];

static int open_node(unsigned index, int flags) {
    char name[32];
    snprintf(name, sizeof name, "node-%u", index);
    return openat(folder, name, O_RDWR | O_CLOEXEC | flags, 0600);
}

static void map_node(unsigned index, int file) {
    void *node = mmap(NULL, sizeof(struct node), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (node == MAP_FAILED) standin_abort("cannot map node %u: %s", index, strerror(errno));
    /* The file is mostly holes, which reading ahead would only fill the page cache with. */
    madvise(node, sizeof(struct node), MADV_RANDOM);
    peers[index].node = node;
    peers[index].file = file;
}

/* The lock on the file is the sign of life: a child does not inherit it, and a zombie has none. */
void standin_join_fabric(void) {
    folder = open(standin_settings.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        standin_abort("UTOFU_STANDIN_DIR must name a folder, not '%s'", standin_settings.folder);
    int file;
    while ((file = open_node(standin_self, O_CREAT | O_EXCL)) < 0 && errno == EEXIST)
        if (++standin_self == MAX_NODES)
            standin_abort("more than %d processes have used the folder", MAX_NODES);
    if (file < 0 || fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) ||
        ftruncate(file, sizeof(struct node)))
        standin_abort("cannot make a node in %s: %s", standin_settings.folder, strerror(errno));
    map_node(standin_self, file);
}

void standin_leave_fabric(void) {
    fcntl(peers[standin_self].file, F_SETLK, &(struct flock){.l_type = F_UNLCK});
}

struct node *standin_node(unsigned index) {
    if (!peers[index].node) {
        const int file = open_node(index, 0);
        if (file < 0) return NULL;
        struct stat status;
        if (!fstat(file, &status) && status.st_size == sizeof(struct node)) map_node(index, file);
        else close(file);
    }
    return peers[index].node;
}

bool standin_is_alive(unsigned index) {
    if (index == standin_self) return true;
    struct flock lock = {.l_type = F_WRLCK};
    return standin_node(index) && !fcntl(peers[index].file, F_GETLK, &lock) &&
           lock.l_type != F_UNLCK;
}

void standin_ring(struct node *node) {
    node->bell++;
    if (node->asleep) syscall(SYS_futex, &node->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void standin_await_bell(struct node *node, uint32_t last_heard, uint64_t deadline) {
    const uint64_t now = standin_now();
    if (deadline <= now) return;
    const struct timespec wait = {(deadline - now) / SECOND, (deadline - now) % SECOND};
    node->asleep = true;
    if (node->bell == last_heard)
        syscall(SYS_futex, &node->bell, FUTEX_WAIT, last_heard, deadline == NEVER ? NULL : &wait,
                NULL, 0);
    node->asleep = false;
}

uint64_t standin_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

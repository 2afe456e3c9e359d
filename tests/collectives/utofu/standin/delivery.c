/* The thread that does a TNI's work, so that puts progress while the client makes no call.
 * It lives from the first VCQ until the library is unloaded, and sleeps while there is no work. */
#include "standin.h"

#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

static pthread_t thread;
static bool running;
static uint64_t wakes_at;

static void *deliver(void *own_node) {
    struct node *node = own_node;
    prctl(PR_SET_TIMERSLACK, 1UL, 0UL, 0UL, 0UL); /* the default 50 us would swamp the delays */
    pthread_mutex_lock(&standin_mutex);
    while (running) {
        const uint32_t bell = node->bell;
        standin_receive();
        const uint64_t deadline = wakes_at = standin_advance_puts();
        pthread_mutex_unlock(&standin_mutex);
        standin_await_bell(node, bell, deadline);
        pthread_mutex_lock(&standin_mutex);
    }
    pthread_mutex_unlock(&standin_mutex);
    return NULL;
}

void standin_start_delivery(void) {
    standin_join_fabric();
    uint64_t chance = standin_settings.seed;
    for (unsigned node = 0; node <= standin_self; node++) standin_chance = standin_draw(&chance);
    /* The client's signals belong to the client's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    running = true;
    const int error = pthread_create(&thread, NULL, deliver, standin_node(standin_self));
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) standin_abort("cannot start the delivery thread: %s", strerror(error));
}

/* After dlclose the thread would have no code to run. */
__attribute__((destructor)) static void stop_delivery(void) {
    if (standin_is_forked_child()) return;
    pthread_mutex_lock(&standin_mutex);
    struct node *node = running ? standin_node(standin_self) : NULL;
    running = false;
    pthread_mutex_unlock(&standin_mutex);
    if (!node) return;
    standin_ring(node);
    pthread_join(thread, NULL);
    standin_leave_fabric();
}

void standin_wake_by(uint64_t time) {
    if (time >= wakes_at) return;
    wakes_at = time;
    standin_ring(standin_node(standin_self));
}

/* A put that has left a real TNI arrives even if its process then ends, but here it needs this
 * thread. The limit is for a target that has been stopped. */
void standin_flush(void) {
    const uint64_t deadline = standin_now() + 2 * SECOND;
    while (standin_has_puts() && standin_now() < deadline) {
        pthread_mutex_unlock(&standin_mutex);
        nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
        pthread_mutex_lock(&standin_mutex);
    }
}

/* The scheduler calls that Python's limited API lacks. Include it after Python.h. */
#pragma once

#if defined(__linux__)
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

static cpu_set_t last_affinity[4]; /* 4096 CPUs; the GIL guards it */

/* Whether the calling thread's CPU affinity differs from that of the previous call. */
static inline int has_affinity_changed(void) {
    cpu_set_t affinity[4];
    if (sched_getaffinity(0, sizeof affinity, affinity)) return 0;
    if (!memcmp(affinity, last_affinity, sizeof affinity)) return 0;
    memcpy(last_affinity, affinity, sizeof affinity);
    return 1;
}

/* Return once the kernel no longer counts a thread that is exiting. Signal 0 sends nothing. */
static inline void wait_for_thread_exit(unsigned long native_id) {
    while (!syscall(SYS_tgkill, (long)getpid(), (long)native_id, 0L)) sched_yield();
}

#else
#define has_affinity_changed() 0

#if defined(_WIN32) /* no fork, so nothing waits for an exit */
#define wait_for_thread_exit(native_id) ((void)(native_id))
#else /* a detached thread cannot be polled, but needs only microseconds to exit */
#include <unistd.h>
#define wait_for_thread_exit(native_id) ((void)(native_id), (void)usleep(1000))
#endif
#endif

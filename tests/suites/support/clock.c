// For LD_PRELOAD: sets one process's wall clock off by the seconds that the file $WEIR_TEST_CLOCK spells.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) {
        char seconds[32] = {0};
        int file = open(getenv("WEIR_TEST_CLOCK"), O_RDONLY | O_CLOEXEC);
        if (read(file, seconds, sizeof seconds - 1) > 0) time->tv_sec += atol(seconds);
        close(file);
    }
    return result;
}

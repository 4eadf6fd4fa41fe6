// Thread counts, floating-point mode and fork safety.
#pragma once

#include <omp.h>

#include <cstdint>
#include <functional>
#include <mutex>

namespace bigdl {

// Runs `work` with OpenMP set to this many threads and with denormals flushed, and leaves the
// caller's own settings as they were. A team is led by a thread of ours: OpenMP hangs in a forked
// child on a thread that led a team in the parent, and the caller's may have, under PyTorch too.
void with_threads(int threads, const std::function<void()>& work);

// Runs `work` on this many threads at once, the caller's among them, each with a team of one.
void on_each_thread(int threads, const std::function<void()>& work);

// Calls body(index, thread) for every index below `count`, shared out over the current team.
template <class Body>
void parallel_for(int64_t count, bool worth_it, Body body) {
    if (!worth_it || omp_get_max_threads() == 1) {
        for (int64_t index = 0; index < count; ++index) body(index, 0);
        return;
    }
#pragma omp parallel for schedule(static)
    for (int64_t index = 0; index < count; ++index) body(index, omp_get_thread_num());
}

// Guards the little state that threads share. A fork waits for it, so a child never finds it held.
std::mutex& shared_state_mutex();

}  // namespace bigdl

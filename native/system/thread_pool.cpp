#include "system/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "platform/spin.h"

namespace ot {
namespace {

// Waking a sleeping thread takes as long as several tiles, most of all in a virtual machine. This
// spans the light operators between two matrix multiplications.
constexpr std::chrono::microseconds kSpin{1500};
// Before that, it waits for some microseconds without yielding. One token of a decoder is hundreds
// of rounds that are not much longer than a system call.
constexpr size_t kPauses = 512;

constexpr uint64_t kOpen = uint64_t{1} << 23, kRound = 2 * kOpen;

}  // namespace

ThreadPool::ThreadPool(size_t threads) : scratch_(std::max<size_t>(threads, 1)) {
  try {
    for (size_t thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { Serve(thread); });
    }
  } catch (...) {
    Stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (auto& worker : workers_) worker.join();
}

template <class Ready>
void ThreadPool::Await(Ready ready) {
  for (size_t turn = 0; turn < kPauses; ++turn) {
    if (ready()) return;
    platform::Pause();
  }
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (std::chrono::steady_clock::now() < deadline) {
    if (ready()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, ready);
  --sleepers_;
}

// After a change of the state. A thread that is not counted yet will still see that change.
void ThreadPool::Wake() {
  if (sleepers_ == 0) return;
  std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void ThreadPool::Serve(size_t thread) {
  for (uint64_t state = 0;;) {
    const uint64_t seen = state / kRound;
    Await([&] { return (state = state_) / kRound != seen || stopping_; });
    if (stopping_) return;
    // A round that the others have finished does not wait for a thread that comes late.
    while (state & kOpen && !state_.compare_exchange_weak(state, state + 1)) {
    }
    if (!(state & kOpen)) continue;
    Drain(thread);
    if (--state_ % kRound == 0) Wake();
  }
}

void ThreadPool::Drain(size_t thread) {
  try {
    for (size_t index; (index = next_++) < count_;) {
      CheckCancelled();
      (*task_)(index, thread);
    }
  } catch (...) {
    next_ = count_;
    std::lock_guard lock(mutex_);
    if (!error_) error_ = std::current_exception();
  }
}

void ThreadPool::ForEach(size_t count, const Task& task) {
  if (count <= 1 || workers_.empty()) {
    for (size_t index = 0; index < count; ++index) {
      CheckCancelled();
      task(index, 0);
    }
    return;
  }
  task_ = &task;
  count_ = count;
  next_.store(0, std::memory_order_relaxed);
  state_ += kRound + kOpen;
  Wake();
  Drain(0);
  state_ -= kOpen;
  Await([&] { return state_ % kRound == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

}  // namespace ot

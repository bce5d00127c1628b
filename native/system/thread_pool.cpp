#include "system/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace ot {
namespace {

// Waking a sleeping thread takes as long as several tiles, most of all in a virtual machine. This
// spans the light operators between two matrix multiplications.
constexpr std::chrono::microseconds kSpin{1500};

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
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (std::chrono::steady_clock::now() < deadline) {
    if (ready()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, ready);
}

void ThreadPool::Serve(size_t thread) {
  for (size_t seen = 0;;) {
    Await([&] { return round_ != seen || stopping_; });
    if (stopping_) return;
    {
      // A round that the others have finished does not wait for a thread that comes late.
      std::lock_guard lock(mutex_);
      seen = round_;
      if (!open_) continue;
      ++busy_;
    }
    Drain(thread);
    std::lock_guard lock(mutex_);
    if (--busy_ == 0) changed_.notify_all();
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
  task_ = &task;
  count_ = count;
  next_ = 0;
  if (count > 1 && !workers_.empty()) {
    std::lock_guard lock(mutex_);
    open_ = true;
    ++round_;
    changed_.notify_all();
  }
  Drain(0);
  {
    std::lock_guard lock(mutex_);
    open_ = false;
  }
  Await([&] { return busy_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

}  // namespace ot

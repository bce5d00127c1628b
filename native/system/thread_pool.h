// A fork-join pool with scratch memory, owned by one caller at a time.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

#include "system/pages.h"

namespace ot {

struct Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("cancelled") {}
};

class ThreadPool {
 public:
  using Task = std::function<void(size_t index, size_t thread)>;

  // `threads` counts the caller, which works too.
  explicit ThreadPool(size_t threads);
  ~ThreadPool();

  size_t threads() const { return scratch_.size(); }

  // Runs task(0) to task(count - 1), and rethrows the first exception once all threads are idle.
  void ForEach(size_t count, const Task& task);

  // Callable from any thread: the running ForEach, and every later one, throws Cancelled.
  void Cancel() { cancelled_ = true; }
  void CheckCancelled() const {
    if (cancelled_) throw Cancelled();
  }

  Pages& scratch(size_t thread) { return scratch_[thread]; }
  Pages& shared_scratch() { return shared_scratch_; }

 private:
  void Serve(size_t thread);
  void Drain(size_t thread);
  void Stop();
  void Wake();
  template <class Ready>
  void Await(Ready ready);

  std::vector<Pages> scratch_;
  Pages shared_scratch_;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::exception_ptr error_;
  const Task* task_ = nullptr;
  size_t count_ = 0;
  // The number of the round, whether workers may still join it, and how many are in it.
  std::atomic<uint64_t> state_{0};
  std::atomic<size_t> next_{0}, sleepers_{0};
  std::atomic<bool> stopping_{false}, cancelled_{false};
};

}  // namespace ot

// Work for ThreadSanitizer: the reader, the read-ahead and both pools, with errors and
// cancellation.
//
// Usage: threads SECONDS
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "io/read_ahead.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "system/buffer_pool.h"

namespace {

constexpr size_t kDepth = 300, kColumns = 700, kBytes = kDepth * kColumns * sizeof(float);

void Expect(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "wrong: %s\n", what);
  std::abort();
}

// Every weight and input is 1, so every result is the depth.
void Multiply(const ot::File& file, ot::BufferPool& buffers, unsigned seed) {
  std::mt19937 random(seed);
  ot::ThreadPool pool(1 + random() % 4);
  ot::MatMul weight({&file, 0, kDepth, kColumns, kColumns, ot::Storage::kFloat32, {}, {}, 0}, false,
                    ot::BestKernels());
  const size_t rows = 1 + random() % 9;
  const std::vector<float> in(rows * kDepth, 1);
  const std::span<std::byte> buffer = buffers.Take(2 * rows * kColumns * sizeof(float));
  float* const out = reinterpret_cast<float*>(buffer.data());
  const ot::Operands batches[] = {{in.data(), out, rows}, {in.data(), out + rows * kColumns, rows}};
  std::vector<float> held(weight.held_bytes() / sizeof(float));
  std::thread canceller([&pool, cancels = random() % 3 == 0] {
    if (cancels) pool.Cancel();
  });
  try {
    if (random() % 2) weight.Hold({held.data(), [](float*) {}}, pool);
    weight.Multiply({batches, 1 + random() % 2}, {nullptr, ot::Activation::kNone, false}, pool);
    Expect(out[rows * kColumns - 1] == kDepth, "a product");
    const int64_t indices[] = {5, -1, 5};
    ot::Gather(file, 0, kDepth, sizeof(float), indices, buffer.data());
    Expect(out[2] == 1, "a gathered row");
    pool.ForEach(50, [](size_t task, size_t) {
      if (task % 7 == 6) throw ot::Cancelled();
    });
    Expect(false, "a task's exception was lost");
  } catch (const ot::Cancelled&) {
  } catch (const ot::ReadError&) {
  }
  canceller.join();
  buffers.Give(buffer);
  buffers.SetLimit(random() % kBytes);
}

}  // namespace

int main(int, char** arguments) {
  const auto path = std::filesystem::temp_directory_path() /
                    ("weights-" + std::to_string(std::random_device()()));
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(std::atoi(arguments[1]));
  const std::vector<float> ones(kDepth * kColumns, 1);
  ot::BufferPool buffers;
  unsigned round = 0;
  for (; std::chrono::steady_clock::now() < end; ++round) {
    std::ofstream(path).write(reinterpret_cast<const char*>(ones.data()), kBytes);
    const ot::File file(path.string(), round % 2);
    const ot::ReadAhead ahead({{&file, 0, kBytes}, {&file, 0, kBytes}}, round % 3 * kBytes / 2);
    std::thread other(Multiply, std::cref(file), std::ref(buffers), 2 * round);
    std::thread saboteur([&] {
      if (round % 5 == 0) std::filesystem::resize_file(path, kBytes / 2);
    });
    Multiply(file, buffers, 2 * round + 1);
    saboteur.join();
    other.join();
  }
  std::filesystem::remove(path);
  std::printf("threads: %u rounds, no finding\n", round);
}

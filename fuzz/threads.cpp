// Work for ThreadSanitizer: the reader, the read-ahead, both pools and contributions, with errors
// and cancellation.
//
// Usage: threads SECONDS
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "io/read_ahead.h"
#include "ops/chosen_columns.h"
#include "ops/gather.h"
#include "ops/integer_matmul.h"
#include "ops/matmul.h"
#include "shap/tree_shap.h"
#include "system/buffer_pool.h"

namespace {

constexpr size_t kDepth = 400, kColumns = 500, kBytes = kDepth * kColumns * sizeof(float);
constexpr char kChainLengths[] = {9, 3};

void Expect(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "wrong: %s\n", what);
  std::abort();
}

std::thread SometimesCancel(ot::ThreadPool& pool, std::mt19937& random) {
  return std::thread([&pool, cancels = random() % 3 == 0] {
    if (cancels) pool.Cancel();
  });
}

ot::StoredMatrix Stored(const ot::File& file, bool transposed, ot::Storage storage) {
  const size_t rows = transposed ? kColumns : kDepth, columns = transposed ? kDepth : kColumns;
  const std::vector<float> ones(storage == ot::Storage::kFloat32 ? 0 : kColumns, 1);
  return {&file, 0, rows, columns, columns, storage, ones, ones, !transposed};
}

// The file's bytes are read as a quantized weight. Threads must give the bits that one does.
void MultiplyQuantized(const ot::File& file, unsigned seed) {
  std::mt19937 random(seed);
  const ot::Kernels& kernels = ot::BestKernels();
  const bool transposed = random() % 2, float_rows = random() % 2;
  const ot::BlockMatrix blocks{{&file, 0}, {&file, 0},
                               {},         kDepth,
                               kColumns,   random() % 2 ? 4u : 8u,
                               32,         ot::Storage::kFloat32,
                               false};
  ot::IntegerMatMul weight(
      random() % 2
          ? ot::IntegerPanels(blocks, kernels)
          : ot::IntegerPanels(Stored(file, transposed, ot::Storage::kUint8), transposed, kernels),
      float_rows, kernels);
  const size_t rows = 1 + random() % (random() % 8 ? 20 : 300);
  const std::vector<float> in(rows * weight.in_floats(), 1);
  std::vector<float> expected(rows * kColumns), out(rows * kColumns);
  std::vector<float> held(weight.held_bytes() / sizeof(float));
  const ot::Epilogue plain{nullptr, ot::Activation::kNone, false};
  ot::ThreadPool alone(1), pool(2 + random() % 3);
  std::thread canceller = SometimesCancel(pool, random);
  try {
    weight.Multiply({in.data(), expected.data(), rows}, plain, alone);
    if (random() % 2) weight.Hold({held.data(), [](float*) {}}, pool);
    weight.Multiply({in.data(), out.data(), rows}, plain, pool);
    Expect(out == expected, "a quantized product");
    const int64_t chosen[] = {kColumns - 1, 0};
    ot::MultiplyChosen(weight, {in.data(), out.data(), 1}, chosen, plain, pool);
    Expect(out[0] == expected[kColumns - 1] && out[1] == expected[0], "a chosen column");
  } catch (const ot::Cancelled&) {
  } catch (const ot::ReadError&) {
  }
  canceller.join();
}

// Rounds so short that workers come late to most, with pauses in which they fall asleep.
void RunShortRounds(unsigned seed) {
  std::mt19937 random(seed);
  ot::ThreadPool pool(2 + random() % 3);
  for (size_t round = 0; round < 200; ++round) {
    if (random() % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));
    std::vector<size_t> calls(random() % 6);
    pool.ForEach(calls.size(), [&](size_t task, size_t) { ++calls[task]; });
    for (const size_t each : calls) Expect(each == 1, "the number of times that a task ran");
  }
}

// Every weight and input is 1, so every result is the depth.
void Multiply(const ot::File& file, ot::BufferPool& buffers, unsigned seed) {
  std::mt19937 random(seed);
  ot::ThreadPool pool(1 + random() % 4);
  const bool transposed = random() % 2;
  ot::MatMul weight(Stored(file, transposed, ot::Storage::kFloat32), transposed, ot::BestKernels());
  const size_t rows = 1 + random() % 9;
  const std::vector<float> in(rows * kDepth, 1);
  const std::span<std::byte> buffer = buffers.Take(2 * rows * kColumns * sizeof(float));
  float* const out = reinterpret_cast<float*>(buffer.data());
  const ot::Operands batches[] = {{in.data(), out, rows}, {in.data(), out + rows * kColumns, rows}};
  std::vector<float> held(weight.held_bytes() / sizeof(float));
  std::thread canceller = SometimesCancel(pool, random);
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

// A field of a protobuf message, with a length before it.
std::string Field(char number, const std::string& bytes) {
  std::string field(1, number << 3 | 2);
  size_t length = bytes.size();
  for (; length >> 7; length >>= 7) field += static_cast<char>(length | 128);
  return field + static_cast<char>(length) + bytes;
}

// The NodeProto of two chains, the shorter of which gets tables. Branch i sends a row to a leaf of
// 0 unless column i is above 0, and the last leaf is 1 for the class of the tree's number.
std::string Chains() {
  std::string trees, ids, features, yeses, noes, modes, values;
  const std::string zero(4, 0), one("\0\0\x80\x3f", 4);
  for (const char tree : {0, 1}) {
    for (char id = 0; id <= 2 * kChainLengths[+tree]; ++id) {
      trees += tree, ids += id, features += id / 2, yeses += id + 1, noes += id + 2, values += zero;
      modes += Field(9, id % 2 || id == 2 * kChainLengths[+tree] ? "LEAF" : "BRANCH_LEQ");
    }
  }
  // Field 20 has the attribute's type, which is one less than the number of its entries' field.
  const auto list = [](const char* name, const std::string& entries) {
    return Field(5, Field(1, name) + entries + "\xa0\x01" + static_cast<char>(entries[0] / 8 - 1));
  };
  return Field(4, "TreeEnsembleRegressor") + list("nodes_treeids", Field(8, trees)) +
         list("nodes_nodeids", Field(8, ids)) + list("nodes_featureids", Field(8, features)) +
         list("nodes_truenodeids", Field(8, yeses)) + list("nodes_falsenodeids", Field(8, noes)) +
         list("nodes_modes", modes) + list("nodes_values", Field(7, values)) +
         list("target_treeids", Field(8, {0, 1})) + list("target_ids", Field(8, {0, 1})) +
         list("target_nodeids", Field(8, {2 * kChainLengths[0], 2 * kChainLengths[1]})) +
         list("target_weights", Field(7, one + one));
}

ot::GameOptions ChainOptions() {
  ot::GameOptions options{.width = kChainLengths[0], .classes = {0, 1}, .scales = {1, 1}};
  for (uint32_t i = 0; i < options.width; ++i) {
    options.columns.push_back({0, i}), options.sources.push_back({i});
    options.players.push_back(i), options.places.push_back(i);
  }
  return options;
}

// Every row reaches the last leaf, so the columns of its chain share what the mean lacks of 1.
void Explain(const ot::TreeShap& shared, const double* covers, unsigned seed) {
  std::mt19937 random(seed);
  ot::ThreadPool pool(1 + random() % 4);
  const ot::TreeShap own(shared.game(), 0, 1, covers, ot::BestKernels());
  const size_t rows = 1 + random() % 900, width = kChainLengths[0];
  const float one = 1;
  const ot::Matrix ones{reinterpret_cast<const std::byte*>(&one), {'f', 4}, rows, width, 0, 0};
  std::vector<int64_t> classes(random() % 2 ? rows : 1);
  for (int64_t& each : classes) each = random() % 2;
  std::vector<double> totals((width + 1) * rows);
  std::thread canceller = SometimesCancel(pool, random);
  try {
    ot::AddContributions(random() % 2 ? shared : own, {ones}, rows, classes, totals.data(), &pool);
    for (size_t row = 0; row < rows; ++row) {
      const int length = kChainLengths[classes[row % classes.size()]];
      Expect(std::abs(totals[row] * length + std::ldexp(1, -length) - 1) < 1e-5, "a contribution");
    }
  } catch (const ot::Cancelled&) {
  }
  canceller.join();
}

}  // namespace

int main(int, char** arguments) {
  const auto path = std::filesystem::temp_directory_path() /
                    ("weights-" + std::to_string(std::random_device()()));
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(std::atoi(arguments[1]));
  const std::vector<float> ones(kDepth * kColumns, 1);
  ot::BufferPool buffers;
  const std::string chains = Chains();
  const ot::File node("chains", reinterpret_cast<const std::byte*>(chains.data()), chains.size());
  const ot::Ensemble ensemble(node, 0, node.size());
  const ot::Game game(ensemble, ChainOptions());
  const std::vector<double> covers(game.nodes(), 1);
  const ot::TreeShap shap(game, 0, 1, covers.data(), ot::BestKernels());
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
    MultiplyQuantized(file, round);
    saboteur.join();
    other.join();
    other = std::thread(Explain, std::cref(shap), covers.data(), 2 * round);
    Explain(shap, covers.data(), 2 * round + 1);
    RunShortRounds(round);
    other.join();
  }
  std::filesystem::remove(path);
  std::printf("threads: %u rounds, no finding\n", round);
}

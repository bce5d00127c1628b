#include "ops/gather.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "system/pages.h"

namespace ot {
namespace {

// A read that takes longer than this has gone to the disk.
constexpr std::chrono::microseconds kColdRead{50};

}  // namespace

void Gather(const File& file, size_t offset, size_t table_rows, size_t row_bytes,
            std::span<const int64_t> indices, std::byte* out) {
  if (row_bytes == 0) throw std::invalid_argument("the table is empty");
  file.CheckRange(offset, CheckedProduct(table_rows, row_bytes));
  const auto rows = static_cast<int64_t>(table_rows);
  std::vector<std::pair<size_t, std::byte*>> wanted;  // where in the file, and where to
  wanted.reserve(indices.size());
  for (const int64_t index : indices) {
    if (index < -rows || index >= rows) {
      throw std::out_of_range("index " + std::to_string(index) + " is outside a table of " +
                              std::to_string(rows) + " rows");
    }
    wanted.emplace_back(offset + (index < 0 ? index + rows : index) * row_bytes,
                        out + wanted.size() * row_bytes);
  }
  std::sort(wanted.begin(), wanted.end());

  const File::Reader reader(file);
  bool advised = false;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (i > 0 && wanted[i].first == wanted[i - 1].first) {
      std::memcpy(wanted[i].second, wanted[i - 1].second, row_bytes);
      continue;
    }
    const auto start = std::chrono::steady_clock::now();
    reader.Read(wanted[i].first, row_bytes, wanted[i].second);
    if (!advised && std::chrono::steady_clock::now() - start > kColdRead) {
      // Ask for all the others at once, so that the disk works on them side by side.
      for (size_t j = i + 1; j < wanted.size(); ++j) reader.Advise(wanted[j].first, row_bytes);
      advised = true;
    }
  }
  file.CheckUnchanged();
}

}  // namespace ot

#include <windows.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <new>
#include <vector>

#include "platform/platform.h"

namespace ot::platform {
namespace {

constexpr size_t kLongestRead = 1 << 30;  // the length is a DWORD
constexpr DWORD kDotProductFeature = 43;  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE

[[noreturn]] void Fail() {
  const DWORD code = GetLastError();
  wchar_t wide[512];
  const DWORD count = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS,
                                     nullptr, code, 0, wide, std::size(wide), nullptr);
  std::string text(3 * count, '\0');
  text.resize(
      WideCharToMultiByte(CP_UTF8, 0, wide, count, text.data(), text.size(), nullptr, nullptr));
  text.erase(text.find_last_not_of(". \r\n") + 1);
  throw FileError(text + " (Windows error " + std::to_string(code) + ")");
}

std::wstring Widened(const std::string& path) {
  std::wstring wide(path.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path.data(), path.size(),
                                  wide.data(), wide.size()));
  if (wide.empty() && !path.empty()) Fail();
  return wide;
}

HANDLE AsHandle(intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }

uint64_t Joined(uint64_t high, uint64_t low) { return high << 32 | low; }

// The run of pages from `address` on that are in one state, and in one allocation.
MEMORY_BASIC_INFORMATION RegionAt(const void* address) {
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(address, &region, sizeof region);
  return region;
}

bool HasNoPagesLeft(void* allocation) {
  const auto first = RegionAt(allocation);
  const void* next = static_cast<std::byte*>(allocation) + first.RegionSize;
  return first.State == MEM_RESERVE && RegionAt(next).AllocationBase != allocation;
}

}  // namespace

// A hint for the page cache needs a mapped view, which would stop the owner from truncating.
const bool kOpenFilesCanBeReplaced = false, kTakesAdvice = false;

size_t PageBytes() {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

std::byte* MapPages(size_t bytes) {
  void* data = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (!data) throw std::bad_alloc();
  return static_cast<std::byte*>(data);
}

// An allocation can only be released whole. Until then its pages are decommitted.
void UnmapPages(std::byte* data, size_t bytes) noexcept {
  for (size_t done = 0; done < bytes;) {
    const auto region = RegionAt(data + done);
    const size_t part = std::min<size_t>(region.RegionSize, bytes - done);
    if (part == 0) return;
    VirtualFree(data + done, part, MEM_DECOMMIT);
    if (HasNoPagesLeft(region.AllocationBase)) VirtualFree(region.AllocationBase, 0, MEM_RELEASE);
    done += part;
  }
}

// The C library's malloc draws on the process's heap, whose free blocks may stay in the working
// set. We borrow them, since only their owner may discard their pages.
void TrimHeap(size_t top_bytes) {
  constexpr size_t kLoanBytes = 32 << 10, kMostBytes = 128 << 20;
  const HANDLE heap = GetProcessHeap();
  const uintptr_t page = PageBytes();
  std::vector<void*> loans(std::min(top_bytes, kMostBytes) / kLoanBytes);
  for (void*& loan : loans) {
    if (!(loan = HeapAlloc(heap, 0, kLoanBytes))) break;
    const auto start = reinterpret_cast<uintptr_t>(loan);
    void* first = reinterpret_cast<void*>((start + page - 1) / page * page);
    VirtualAlloc(first, kLoanBytes - page, MEM_RESET, PAGE_READWRITE);
    VirtualUnlock(first, kLoanBytes - page);  // which takes unlocked pages out of the working set
  }
  for (void* loan : loans) HeapFree(heap, 0, loan);
  HeapCompact(heap, 0);
}

bool HasDotProduct() { return IsProcessorFeaturePresent(kDotProductFeature); }

// FILE_FLAG_BACKUP_SEMANTICS lets a folder be opened, so that Status can say what it is.
// Without FILE_FLAG_OVERLAPPED, threads that share the handle would read one at a time.
// Writing is not shared: the file's times may lag until a writer closes its handle, so they prove
// that it is unchanged only if no writer has it open.
OpenFile::OpenFile(const std::string& path) {
  const std::wstring wide = Widened(path);
  const HANDLE handle =
      CreateFileW(wide.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                  OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OVERLAPPED, nullptr);
  if (handle == INVALID_HANDLE_VALUE) Fail();
  handle_ = reinterpret_cast<intptr_t>(handle);
}

OpenFile::~OpenFile() { CloseHandle(AsHandle(handle_)); }

FileStatus OpenFile::Status() const {
  const HANDLE handle = AsHandle(handle_);
  if (GetFileType(handle) != FILE_TYPE_DISK) throw FileError("it is not a regular file");
  BY_HANDLE_FILE_INFORMATION file;
  FILE_BASIC_INFO times;
  if (!GetFileInformationByHandle(handle, &file) ||
      !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times)) {
    Fail();
  }
  if (file.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) throw FileError("it is not a regular file");
  // In steps of 100 ns since 1601. The product wraps, and is only compared for equality.
  const auto nanoseconds = [](LARGE_INTEGER time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.QuadPart) * 100);
  };
  return {Joined(file.nFileIndexHigh, file.nFileIndexLow),
          Joined(file.nFileSizeHigh, file.nFileSizeLow), nanoseconds(times.LastWriteTime),
          nanoseconds(times.ChangeTime)};
}

size_t OpenFile::ReadAt(size_t offset, size_t length, void* out) const {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32);
  position.hEvent = CreateEventW(nullptr, TRUE, FALSE, nullptr);
  if (!position.hEvent) Fail();
  const std::unique_ptr<void, decltype(&CloseHandle)> event(position.hEvent, CloseHandle);
  const HANDLE handle = AsHandle(handle_);
  const bool started = ReadFile(handle, out, std::min(length, kLongestRead), nullptr, &position) ||
                       GetLastError() == ERROR_IO_PENDING;
  DWORD got = 0;
  const bool read = started && GetOverlappedResult(handle, &position, &got, TRUE);
  if (!read && GetLastError() != ERROR_HANDLE_EOF) Fail();
  return got;
}

void OpenFile::Advise(size_t, size_t) const noexcept {}

}  // namespace ot::platform

#include "io/file.h"

#include <chrono>
#include <cstring>
#include <utility>

namespace ot {
namespace {

constexpr char kChanged[] = "it was changed while in use";

}  // namespace

File::Reader::Reader(const File& file) : file_(file) {
  if (file.in_memory_) return;
  try {
    open_ = file.Open();
  } catch (const platform::FileError& error) {
    file.Fail(error.what());
  }
}

void File::Reader::Read(size_t offset, size_t length, void* out) const {
  file_.CheckRange(offset, length);
  if (length == 0) return;
  if (!open_) {
    std::memcpy(out, file_.data_ + offset, length);
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  try {
    for (size_t done = 0; done < length;) {
      const size_t got =
          open_->ReadAt(offset + done, length - done, static_cast<char*>(out) + done);
      if (got == 0) file_.Fail("it was truncated while in use");
      done += got;
    }
  } catch (const platform::FileError& error) {
    file_.Fail(error.what());
  }
  file_.bytes_read_ += length;
  file_.nanoseconds_ += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

void File::Reader::Advise(size_t offset, size_t length) const noexcept {
  if (open_) open_->Advise(offset, length);
}

File::File(std::string path, bool keep_open) : name_(std::move(path)) {
  if (name_.find('\0') != std::string::npos) Fail("its name holds a NUL character");
  try {
    kept_ = std::make_shared<platform::OpenFile>(name_);
    opened_as_ = kept_->Status();
  } catch (const platform::FileError& error) {
    Fail(error.what());
  }
  if (!keep_open || !platform::kOpenFilesCanBeReplaced) kept_.reset();
}

File::File(std::string name, const std::byte* data, size_t size)
    : name_(std::move(name)), in_memory_(true), data_(data) {
  opened_as_.size = size;
}

void File::Fail(const std::string& why) const {
  throw ReadError("Cannot read '" + name_ + "': " + why + ".");
}

// Systems that fork never take the lock, which a child could inherit in a locked state.
void File::BeginUse() const {
  if (platform::kOpenFilesCanBeReplaced) return;
  const std::lock_guard lock(uses_lock_);
  ++uses_;
}

void File::EndUse() const {
  if (platform::kOpenFilesCanBeReplaced) return;
  const std::lock_guard lock(uses_lock_);
  if (uses_ > 0 && --uses_ == 0) used_.reset();
}

std::shared_ptr<const platform::OpenFile> File::Open() const {
  if (kept_) return kept_;
  const auto open_again = [&] {
    auto open = std::make_shared<const platform::OpenFile>(name_);
    if (!IsAsOpened(open->Status())) Fail(kChanged);
    return open;
  };
  if (platform::kOpenFilesCanBeReplaced) return open_again();
  const std::lock_guard lock(uses_lock_);
  if (uses_ == 0) return open_again();
  if (!used_) used_ = open_again();
  return used_;
}

platform::FileStatus File::Status() const {
  if (in_memory_) return opened_as_;
  try {
    return Open()->Status();
  } catch (const platform::FileError& error) {
    Fail(error.what());
  }
}

bool File::IsAsOpened(const platform::FileStatus& status) const {
  return status.number == opened_as_.number && status.size == opened_as_.size &&
         status.written_ns == opened_as_.written_ns;
}

void File::CheckRange(size_t offset, size_t length) const {
  if (offset > size() || length > size() - offset) {
    Fail(std::to_string(length) + " bytes are expected at offset " + std::to_string(offset) +
         ", but it ends after " + std::to_string(size()));
  }
}

void File::Read(size_t offset, size_t length, void* out) const {
  Reader(*this).Read(offset, length, out);
}

void File::Advise(size_t offset, size_t length) const noexcept {
  if (!platform::kTakesAdvice) return;
  try {
    Reader(*this).Advise(offset, length);
  } catch (const std::exception&) {
    // The read that follows reports it.
  }
}

bool File::Changed() const {
  try {
    return !IsAsOpened(Status());
  } catch (const ReadError&) {
    return true;
  }
}

int64_t File::StatusTime() const { return Status().changed_ns; }

void File::CheckUnchanged() const {
  if (Changed()) Fail(kChanged);
}

}  // namespace ot

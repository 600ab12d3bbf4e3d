// An .npz file is a ZIP archive of .npy files.
#include "runtime/host/tensor_formats.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

constexpr uint32_t LocalHeader = 0x04034B50, CentralHeader = 0x02014B50;
constexpr uint32_t EndRecord = 0x06054B50, Zip64Locator = 0x07064B50;
constexpr uint64_t InZip64Field = 0xFFFFFFFF;
constexpr uint64_t Stored = 0, Deflated = 8;

uint32_t zip_checksum(std::string_view bytes) {
  uint32_t table[256];
  for (uint32_t i = 0; i < 256; ++i) {
    table[i] = i;
    for (int bit = 0; bit < 8; ++bit) table[i] = table[i] >> 1 ^ (table[i] & 1) * 0xEDB88320U;
  }
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = table[(crc ^ static_cast<uint8_t>(byte)) & 0xFF] ^ crc >> 8;
  return ~crc;
}

struct ZipDirectory {
  uint64_t entries, offset;
};

ZipDirectory find_directory(std::string_view zip) {
  const size_t end = zip.rfind("PK\x05\x06", zip.size() - 22);
  if (end == std::string_view::npos) fail(BadInput, "it is truncated, or not an .npz file");
  if (end >= 20 && little_endian(zip, end - 20, 4) == Zip64Locator) {
    const std::string_view record = slice(zip, little_endian(zip, end - 12, 8), 56);
    return {little_endian(record, 32, 8), little_endian(record, 48, 8)};
  }
  return {little_endian(zip, end + 10, 2), little_endian(zip, end + 16, 4)};
}

std::string_view zip64_fields(std::string_view extra) {
  while (little_endian(extra, 0, 2) != 1) {
    extra.remove_prefix(slice(extra, 0, 4 + little_endian(extra, 2, 2)).size());
  }
  return slice(extra, 4, little_endian(extra, 2, 2));
}

Array decode_member(std::string_view zip, std::string_view entry, std::string_view extra) {
  size_t wide_fields = 0;
  const auto field = [&](size_t at) {
    const uint64_t value = little_endian(entry, at, 4);
    return value != InZip64Field ? value : little_endian(zip64_fields(extra), 8 * wide_fields++, 8);
  };
  const uint64_t size = field(24);
  const uint64_t stored_size = field(20);
  const uint64_t offset = field(42);
  const std::string_view local = slice(zip, offset, 30);
  const size_t start = offset + 30 + little_endian(local, 26, 2) + little_endian(local, 28, 2);
  std::string_view member = slice(zip, start, stored_size);

  const uint64_t method = little_endian(entry, 10, 2);
  if (method != Stored && method != Deflated) fail(BadInput, "its compression is not supported");
  const std::string expanded = method == Deflated ? inflate(member, size) : "";
  if (method == Deflated) member = expanded;
  if (zip_checksum(member) != little_endian(entry, 16, 4)) fail(BadInput, "its checksum is wrong");
  return decode_npy(member);
}

}  // namespace

std::vector<Array> decode_npz(std::string_view bytes) {
  auto [entries, at] = find_directory(bytes);
  std::vector<Array> arrays;
  while (entries-- > 0) {
    const std::string_view entry = slice(bytes, at, 46);
    if (little_endian(entry, 0, 4) != CentralHeader) fail(BadInput, "its directory is damaged");
    std::string name(slice(bytes, at + 46, little_endian(entry, 28, 2)));
    const std::string_view extra = slice(bytes, at + 46 + name.size(), little_endian(entry, 30, 2));
    at += 46 + name.size() + extra.size() + little_endian(entry, 32, 2);
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    try {
      arrays.push_back(decode_member(bytes, entry, extra));
    } catch (const Failure& failure) {
      fail(BadInput, "member '%s': %s", name.c_str(), failure.message.c_str());
    }
    arrays.back().name = name;
  }
  return arrays;
}

std::string encode_npz(const std::vector<Array>& arrays) {
  constexpr uint64_t Version = 20, Utf8Names = 0x800, January1980 = 0x21;
  std::string zip;
  std::string directory;
  for (const Array& array : arrays) {
    const std::string name = array.name + ".npy";
    const std::string member = encode_npy(array);
    if (zip.size() + member.size() > 4000000000U || name.size() > 0xFFFF ||
        arrays.size() > 0xFFFE) {
      fail(BadInput, "the outputs are too large for an .npz file; write them to a folder");
    }
    std::string common;
    for (const uint64_t field : {Version, Utf8Names, Stored, uint64_t{0}, January1980}) {
      append_little_endian(common, field, 2);
    }
    append_little_endian(common, zip_checksum(member), 4);
    append_little_endian(common, member.size(), 4);
    append_little_endian(common, member.size(), 4);
    append_little_endian(common, name.size(), 4);  // The upper half: no extra fields.

    append_little_endian(directory, CentralHeader, 4);
    append_little_endian(directory, Version, 2);
    directory.append(common).append(10, '\0');
    append_little_endian(directory, zip.size(), 4);
    directory += name;

    append_little_endian(zip, LocalHeader, 4);
    zip.append(common).append(name).append(member);
  }
  const size_t directory_offset = zip.size();
  zip += directory;
  append_little_endian(zip, EndRecord, 8);  // The upper half: one disk.
  append_little_endian(zip, arrays.size(), 2);
  append_little_endian(zip, arrays.size(), 2);
  append_little_endian(zip, directory.size(), 4);
  append_little_endian(zip, directory_offset, 6);  // The last two bytes: no comment.
  return zip;
}

}  // namespace ingot::rt

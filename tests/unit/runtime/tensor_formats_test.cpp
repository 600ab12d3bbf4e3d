// Files that numpy and onnx wrote are covered by tests/e2e/test_cli.py.
#include "runtime/host/tensor_formats.h"

#include <catch2/catch_test_macros.hpp>

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

using namespace std::string_literals;

/// float32 of shape 2, named "t", holding 1 and -2 in the unpacked float_data field.
const std::string Proto = "\x08\x02\x10\x01\x25\0\0\x80\x3F\x25\0\0\0\xC0\x42\x01t"s;

template <class Decode>
bool is_refused(Decode decode, const std::string& bytes) {
  try {
    decode(bytes);
    return false;
  } catch (const Failure& failure) {
    return failure.status == BadInput;
  }
}

TEST_CASE("every type survives an .npz file") {
  for (int type = 0; type <= static_cast<int>(DType::F64); ++type) {
    Array array = random_array(static_cast<DType>(type), {2, 3, 5}, 100, type);
    array.name = "a/b:0";
    const Array back = decode_npz(encode_npz({array})).at(0);
    CHECK(back.name == array.name);
    CHECK(back.shape == array.shape);
    CHECK(back.dtype == (array.dtype == DType::BF16 ? DType::F32 : array.dtype));
    CHECK(converted(back, array.dtype).bytes == array.bytes);
  }
}

TEST_CASE("a TensorProto's repeated fields need not be packed") {
  const Array array = decode_tensor_proto(Proto);
  CHECK(array.name == "t");
  REQUIRE(array.shape == std::vector<int64_t>{2});
  CHECK(array.at(0) == 1);
  CHECK(array.at(1) == -2);
}

TEST_CASE("every truncation of a file is refused") {
  const Array array = random_array(DType::F32, {3, 4}, 0, 1);
  const std::string npy = encode_npy(array);
  const std::string npz = encode_npz({array});
  for (size_t size = 0; size < npy.size(); ++size)
    CHECK(is_refused(decode_npy, npy.substr(0, size)));
  for (size_t size = 0; size < npz.size(); ++size)
    CHECK(is_refused(decode_npz, npz.substr(0, size)));
  for (size_t size = 0; size < Proto.size() - 3; ++size) {
    CHECK(is_refused(decode_tensor_proto, Proto.substr(0, size)));
  }
}

TEST_CASE("a damaged .npz file never gives other values") {
  const Array array = random_array(DType::I32, {7}, 1000, 1);
  const std::string intact = encode_npz({array});
  for (size_t at = 0; at < intact.size(); ++at) {
    std::string damaged = intact;
    damaged[at] = static_cast<char>(~damaged[at]);
    CHECK((is_refused(decode_npz, damaged) || decode_npz(damaged).at(0).bytes == array.bytes));
  }
}

TEST_CASE("inflate reads stored and fixed blocks, and holds to the stated size") {
  const std::string repeated = "\x4B\x4C\x4A\x4E\x44\x42\x00"s;
  CHECK(inflate("\x01\x03\x00\xFC\xFFxyz"s, 3) == "xyz");
  CHECK(inflate(repeated, 15) == "abcabcabcabcabc");
  CHECK(is_refused([](const std::string& stream) { inflate(stream, 14); }, repeated));
  CHECK(is_refused([](const std::string& stream) { inflate(stream, 16); }, repeated));
}

TEST_CASE("a shape whose size overflows is refused") {
  CHECK_THROWS_AS(byte_count(DType::F32, {int64_t{1} << 40, int64_t{1} << 40}), Failure);
  CHECK_THROWS_AS(byte_count(DType::F32, {-1}), Failure);
}

}  // namespace
}  // namespace ingot::rt

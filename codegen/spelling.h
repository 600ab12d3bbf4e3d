// How types, numbers and text from a model are written in C++.
#pragma once

#include <string>

#include "ir/graph/tensor.h"

namespace ingot {

/// The type in memory.
const char* stored_type(DType dtype);
/// The type in registers.
const char* value_type(DType dtype);
/// An exact expression of value_type(value.dtype).
std::string literal(const Scalar& value);
/// A string literal that holds any bytes.
std::string string_literal(const std::string& text);
/// `text` as lines of a comment, with anything unusual in it replaced.
std::string comment(const std::string& text);

}  // namespace ingot

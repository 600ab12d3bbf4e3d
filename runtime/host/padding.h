// The keys in Model::properties with which the compiler says that a model ignores padding.
#pragma once

namespace ingot::rt {

/// A range along which zeros, added to all inputs, change no result at the earlier positions.
inline constexpr const char* PaddedDimension = "padded_dimension";
/// An input that must then be 1 at its first position.
inline constexpr const char* PaddingMask = "padding_mask";

}  // namespace ingot::rt

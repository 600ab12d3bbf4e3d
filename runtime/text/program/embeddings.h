// Runs texts through a model that was compiled with --pooling.
#pragma once

#include <functional>

#include "runtime/host/plan.h"
#include "runtime/host/text.h"

namespace ingot::rt {

/// Runs the model once, on an array for each of its inputs, and returns its only output.
using EncoderRun = std::function<Array(const Plan&, std::vector<Array>)>;

bool gives_embeddings(const Model& model);
int64_t embedding_width(const Model& model);

/// A row of float32 for each text, in their order. Texts of similar lengths share a run. Fails,
/// before any run, if one is empty or too long.
Array embed(const Model& model, const std::vector<std::vector<int64_t>>& texts,
            const EncoderRun& run);

/// As a list of numbers.
void write_embedding(JsonWriter& json, const char* key, const Array& rows, int64_t row);

}  // namespace ingot::rt

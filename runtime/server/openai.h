// OpenAI's routes. The functions are weak, since only a program with a tokenizer has them.
#pragma once

#include "runtime/server/service.h"

namespace ingot::rt {

/// These return the answer's JSON, or throw Failure or Refusal.
__attribute__((weak)) std::string answer_embeddings(Service& service, const std::string& body);
__attribute__((weak)) std::string model_list(const Service& service);
__attribute__((weak)) std::string model_entry(const Service& service, const std::string& name);

__attribute__((weak)) std::string openai_error_body(int status, const std::string& message);

}  // namespace ingot::rt
